"""The vendor's keys, and the files that hold them."""

import hashlib
import re
from dataclasses import dataclass
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import write_atomically
from vendor_kit.kit.envelope import Succession, endorse

_FORMAT = 1
_MOST_BYTES = 1 << 16


@dataclass(frozen=True)
class VendorKey:
    """What `build` needs. The report key is the public half: signing never opens reports."""

    signing: Ed25519PrivateKey
    report_key: bytes
    succession: tuple[Succession, ...] = ()

    @property
    def public(self) -> bytes:
        """The raw public half."""
        return self.signing.public_key().public_bytes_raw()

    @property
    def founder(self) -> bytes:
        """The vendor's first key, which rotation does not change."""
        return self.succession[0].old if self.succession else self.public


def fingerprint(public_key: bytes) -> str:
    """A short name for a public key, for people to compare."""
    return hashlib.sha256(public_key).hexdigest()[:32]


def private_pem(key: Ed25519PrivateKey | X25519PrivateKey) -> bytes:
    """A private key as PKCS #8 text."""
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def generate_keys(directory: Path, predecessor: VendorKey | None = None) -> VendorKey:
    """Write a vendor's keys into a folder."""
    paths = [directory / name for name in ("report.key", "vendor.pub", "vendor.key")]
    if existing := [path for path in paths if path.exists()]:
        raise InsituError(
            f"{existing[0]} exists, and a key is never overwritten.", "Choose another folder."
        )
    signing, report = Ed25519PrivateKey.generate(), X25519PrivateKey.generate()
    succession: tuple[Succession, ...] = ()
    if predecessor:
        link = endorse(predecessor.signing, signing.public_key().public_bytes_raw())
        succession = (*predecessor.succession, link)
    key = VendorKey(signing, report.public_key().public_bytes_raw(), succession)
    trailer = f"format: {_FORMAT}\nreport-key: {key.report_key.hex()}\n"
    trailer += "".join(f"succession: {b''.join(link).hex()}\n" for link in succession)
    public = signing.public_key().public_bytes(
        serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_atomically(paths[0], private_pem(report), private=True)
    write_atomically(paths[1], public)
    write_atomically(paths[2], private_pem(signing) + trailer.encode(), private=True)
    return key


def _read(path: Path) -> bytes:
    with path.open("rb") as stream:
        return stream.read(_MOST_BYTES)


def _wrong_key(path: Path, name: str) -> InsituError:
    return InsituError(f"{path} is not a {name} file.", f"Give the {name} that keygen wrote.")


def read_private_key[Key: (Ed25519PrivateKey, X25519PrivateKey)](
    path: Path, kind: type[Key], name: str
) -> Key:
    """Read a PEM file, which must hold a key of this kind."""
    try:
        key = serialization.load_pem_private_key(_read(path), None)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise _wrong_key(path, name) from error
    if not isinstance(key, kind):
        raise _wrong_key(path, name)
    return key


def read_vendor_key(path: Path) -> VendorKey:
    """Read the key that signs kits."""
    signing = read_private_key(path, Ed25519PrivateKey, "vendor.key")
    text = _read(path).decode(errors="replace")
    if (found := re.search(r"format: (\d+)", text)) and found[1] != str(_FORMAT):
        raise InsituError(f"{path} has format {found[1]}, not {_FORMAT}.", "Upgrade insitu.")
    report = re.search(r"report-key: ([0-9a-f]{64})", text)
    if not report:
        raise _wrong_key(path, "vendor.key")
    links = re.findall(r"succession: ([0-9a-f]{64})([0-9a-f]{64})([0-9a-f]{128})", text)
    succession = tuple(Succession(*map(bytes.fromhex, link)) for link in links)
    return VendorKey(signing, bytes.fromhex(report[1]), succession)


def read_report_key(path: Path) -> X25519PrivateKey:
    """Read the key that opens sites' reports."""
    return read_private_key(path, X25519PrivateKey, "report.key")


def read_public_key(path: Path) -> bytes:
    """Read the key that a site trusts."""
    try:
        key = serialization.load_pem_public_key(_read(path))
    except (ValueError, UnsupportedAlgorithm) as error:
        raise _wrong_key(path, "vendor.pub") from error
    if not isinstance(key, Ed25519PublicKey):
        raise _wrong_key(path, "vendor.pub")
    return key.public_bytes_raw()
