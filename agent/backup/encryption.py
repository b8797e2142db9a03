"""Backups in the age format (age-encryption.org/v1), for public keys or a passphrase."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import pyrage

from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import read_small

# The library streams to a key, but needs three times the file's size in memory for a passphrase.
MAX_PASSPHRASE_BYTES = 1 << 30
MIN_PASSPHRASE_LENGTH = 12
_MAX_KEY_FILE_BYTES = 1 << 20
_MAGIC = b"age-encryption.org/v1\n"

Encrypt = Callable[[IO[bytes], IO[bytes]], None]


@dataclass(frozen=True)
class Keys:
    """What may open a backup. `passphrase` is called only if the backup needs one."""

    identity: Path | None = None
    passphrase: Callable[[], str] | None = None


def to_recipients(given: Sequence[str]) -> Encrypt:
    """Encrypt to age or SSH public keys. Each is given as itself, or as a file that lists keys."""
    recipients = [_recipient(key, name) for name in given for key in _keys_in(name)]

    def encrypt(plain: IO[bytes], sealed: IO[bytes]) -> None:
        try:
            pyrage.encrypt_io(plain, sealed, recipients)
        except pyrage.EncryptError as error:
            raise InsituError(
                f"The backup was not written ({error}).", "Check the disk, and the keys."
            ) from error

    return encrypt


def to_passphrase(passphrase: str) -> Encrypt:
    """Encrypt with a passphrase, which whoever has the backup can guess at without limit."""
    if len(passphrase) < MIN_PASSPHRASE_LENGTH:
        raise InsituError(
            "That passphrase is too easy to guess.",
            f"Give at least {MIN_PASSPHRASE_LENGTH} characters, such as six random words.",
        )

    def encrypt(plain: IO[bytes], sealed: IO[bytes]) -> None:
        content = _whole(plain, "Encrypt it to a public key, with --recipient.")
        sealed.write(pyrage.passphrase.encrypt(content, passphrase))

    return encrypt


def read_passphrase(path: Path) -> str:
    """Give the first line of a file."""
    return "".join(_text(path).splitlines()[:1])


@contextmanager
def decrypted(path: Path, keys: Keys, folder: Path) -> Iterator[IO[bytes]]:
    """Open a backup. An encrypted one is first decrypted into a nameless file in `folder`."""
    with path.open("rb") as stream:
        start = stream.read(len(_MAGIC) + len(b"-> scrypt "))
        stream.seek(0)
        if not start.startswith(_MAGIC):
            yield stream
            return
        with TemporaryFile(dir=folder) as plain:
            try:
                _decrypt(path, stream, plain, keys, start.endswith(b"-> scrypt "))
            except (pyrage.DecryptError, OSError) as error:
                if isinstance(error, OSError) and error.errno:
                    raise
                raise InsituError(
                    f"{path} cannot be decrypted: {str(error).rstrip('.')}.",
                    "Check the key or the passphrase, or copy the file again. Nothing was changed.",
                ) from error
            plain.flush()
            yield plain


def _decrypt(path: Path, sealed: IO[bytes], plain: IO[bytes], keys: Keys, by_words: bool) -> None:
    if by_words and keys.passphrase:
        content = _whole(sealed, "Decrypt it with `age -d`, and restore the result.")
        plain.write(pyrage.passphrase.decrypt(content, keys.passphrase()))
    elif by_words:
        raise InsituError(f"{path} is encrypted with a passphrase.", "Give --passphrase-file.")
    elif keys.identity:
        pyrage.decrypt_io(sealed, plain, _identities(keys.identity))
    else:
        raise InsituError(f"{path} is encrypted to a key.", "Give its private key with --identity.")


def _whole(stream: IO[bytes], remedy: str) -> bytes:
    if os.fstat(stream.fileno()).st_size > MAX_PASSPHRASE_BYTES:
        limit = f"{MAX_PASSPHRASE_BYTES >> 30} GiB"
        raise InsituError(f"The backup is over {limit}, too large for a passphrase.", remedy)
    return stream.read()


def _text(path: Path) -> str:
    return read_small(path, _MAX_KEY_FILE_BYTES).decode("utf-8-sig", "replace")


def _lines(path: Path) -> list[str]:
    lines = map(str.strip, _text(path).splitlines())
    return [line for line in lines if line and not line.startswith("#")] or [""]


def _keys_in(name: str) -> list[str]:
    is_key = name.upper().startswith(("AGE1", "SSH-", "AGE-SECRET-KEY-")) and "/" not in name[:12]
    return [name] if is_key and not os.path.isfile(name) else _lines(Path(name))  # noqa: PTH113


def _recipient(key: str, name: str) -> Any:
    try:
        return (pyrage.ssh if key.startswith("ssh-") else pyrage.x25519).Recipient.from_str(key)
    except pyrage.RecipientError:
        # The text may be a private key, so it is not shown.
        what = "A --recipient is" if key == name else f"{name} holds a line that is"
        raise InsituError(
            f"{what} not a public key.", "Give one that begins with age1, ssh-ed25519 or ssh-rsa."
        ) from None


def _identities(path: Path) -> list[Any]:
    lines = _lines(path)
    try:
        if lines[0].startswith("-----BEGIN"):
            return [pyrage.ssh.Identity.from_buffer("\n".join([*lines, ""]).encode())]
        return [pyrage.x25519.Identity.from_str(line) for line in lines]
    except pyrage.IdentityError:
        raise InsituError(
            f"{path} is not an age or SSH private key, or has a passphrase of its own.",
            "Give the key that `age-keygen` wrote, or decrypt the backup with `age -d -i KEY`.",
        ) from None
