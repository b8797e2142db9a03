"""Encrypted backups, checked against the reference `age` tool."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pyrage
import pytest
from cryptography.hazmat.primitives import serialization as pem
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from agent.backup import encryption
from agent.backup.backup import back_up
from tests.agent.sites import asked, cli, flip_byte, refusal


@pytest.fixture
def identity(tmp_path):
    """A file with a private key, and its public key."""
    key = pyrage.x25519.Identity.generate()
    (tmp_path / "key.txt").write_text(f"# public key: {key.to_public()}\r\n{key}\r\n")
    return tmp_path / "key.txt", str(key.to_public())


def secret(home):
    return (home / "keys/secret-0").read_bytes()


def test_each_recipient_can_restore(home, identity, tmp_path):
    ssh, backup = Ed25519PrivateKey.generate(), tmp_path / "site.age"
    private = ssh.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.OpenSSH, pem.NoEncryption())
    public = ssh.public_key().public_bytes(pem.Encoding.OpenSSH, pem.PublicFormat.OpenSSH)
    (tmp_path / "id").write_bytes(private)
    (tmp_path / "id.pub").write_bytes(public + b" admin@example\n")
    recipients = ("--recipient", identity[1], "--recipient", tmp_path / "id.pub")
    assert asked(home, "backup", backup, *recipients)["encrypted"]
    assert secret(home) not in backup.read_bytes()
    for key in (identity[0], tmp_path / "id"):
        cli(restored := tmp_path / f"new/{key.name}", "restore", backup, "--identity", key)
        assert secret(restored) == secret(home)


@pytest.mark.skipif(not shutil.which("age"), reason="needs Debian's age")
def test_the_age_tool_opens_a_backup(home, identity, tmp_path):
    cli(home, "backup", tmp_path / "site.age", "--recipient", identity[1])
    line = ["age", "-d", "-i", identity[0], "-o", tmp_path / "site.zip", tmp_path / "site.age"]
    subprocess.run(line, check=True)
    assert zipfile.ZipFile(tmp_path / "site.zip").read("keys/secret-0") == secret(home)


def test_a_passphrase(home, tmp_path, monkeypatch):
    words, backup, new = tmp_path / "words", tmp_path / "site.age", tmp_path / "new"
    words.write_text("short\n")
    assert "too easy" in refusal(home, "backup", backup, "--passphrase-file", words)
    assert "no terminal" in refusal(home, "backup", backup, "--passphrase")
    words.write_text("six words that nobody would guess\n")
    cli(home, "backup", backup, "--passphrase-file", words)
    assert "--passphrase-file" in refusal(new, "restore", backup)
    words.write_text("six words that nobody would guess")
    cli(new, "restore", backup, "--passphrase-file", words)
    assert secret(new) == secret(home)
    monkeypatch.setattr(encryption, "MAX_PASSPHRASE_BYTES", 1000)
    assert "--recipient" in refusal(home, "backup", tmp_path / "b", "--passphrase-file", words)
    assert not (tmp_path / "b").exists()


def test_a_wrong_key_or_a_damaged_file_changes_nothing(home, identity, tmp_path):
    backup, new, other = tmp_path / "site.age", tmp_path / "new", tmp_path / "other.txt"
    assert "AGE-SECRET" not in refusal(home, "backup", backup, "--recipient", identity[0])
    cli(home, "backup", backup, "--recipient", identity[1])
    other.write_text(str(pyrage.x25519.Identity.generate()))
    assert "--identity" in refusal(new, "restore", backup)
    assert "cannot be decrypted" in refusal(new, "restore", backup, "--identity", other)
    assert "not an age or SSH" in refusal(new, "restore", backup, "--identity", home / "site.toml")
    flip_byte(backup)
    assert "cannot be decrypted" in refusal(new, "restore", backup, "--identity", identity[0])
    backup.write_bytes(backup.read_bytes()[:100_000])
    assert "cannot be decrypted" in refusal(new, "restore", backup, "--identity", identity[0])
    assert not new.exists()


def test_nothing_is_written_in_the_clear_beside_the_backup(site, identity, tmp_path):
    (medium := tmp_path / "medium").mkdir()
    open_there = set()

    def look(*_):
        links = (path.resolve() for path in Path("/proc/self/fd").iterdir())
        open_there.update(path for path in links if path.is_relative_to(medium))

    back_up(site, medium / "site.age", False, look, encryption.to_recipients([identity[1]]))
    assert len(open_there) == 1  # the encrypted file itself
