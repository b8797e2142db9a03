"""The trust rules for the signed head of a kit. Bytes in, bytes out.

- Only fixed-size fields are read before the signature is checked, and it covers them all.
- The signer is the trusted key, or follows from it by a chain of endorsements.
- Trust only moves forward: a key is not trusted because its successor is.
"""

import struct
from collections.abc import Sequence
from typing import NamedTuple

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from vendor_kit.common.errors import InsituError

FORMAT = 2
PREAMBLE = struct.Struct(">10sHBI32s")  # magic, format, links, manifest's length, signer
MAGIC = b"INSITUKIT\0"
_LINK = struct.Struct("32s32s64s")
_SIGNATURE_BYTES = 64
_MOST_MANIFEST_BYTES = 64 << 20
_ENDORSEMENT = b"insitu successor key\0"


class KitRefusedError(InsituError):
    """A kit is damaged, or is not signed by a trusted key."""

    def __init__(self, cause: str, remedy: str = "Get a fresh copy from the vendor.") -> None:
        super().__init__(cause, remedy)


class Succession(NamedTuple):
    """An older key's endorsement of the next one."""

    old: bytes
    new: bytes
    signature: bytes


def endorse(old: Ed25519PrivateKey, new: bytes) -> Succession:
    """Vouch for a successor to this key."""
    return Succession(old.public_key().public_bytes_raw(), new, old.sign(_ENDORSEMENT + new))


def seal(manifest: bytes, key: Ed25519PrivateKey, succession: Sequence[Succession]) -> bytes:
    """A kit's signed head."""
    signer = key.public_key().public_bytes_raw()
    head = PREAMBLE.pack(MAGIC, FORMAT, len(succession), len(manifest), signer)
    head += b"".join(_LINK.pack(*link) for link in succession) + manifest
    return head + key.sign(head)


def format_of(head: bytes) -> int:
    """The version of the kit format that this head names."""
    return int(PREAMBLE.unpack_from(head)[1])


def head_length(preamble: bytes) -> int:
    """From its first bytes, if they are those of a kit that this release reads."""
    if len(preamble) < PREAMBLE.size or not preamble.startswith(MAGIC):
        raise KitRefusedError("This is not an insitu kit, or its start is damaged.")
    _, version, links, manifest_bytes, _ = PREAMBLE.unpack_from(preamble)
    if not 1 <= version <= FORMAT:
        raise KitRefusedError(
            f"The kit says that it has format {version}; this insitu reads up to {FORMAT}.",
            "Upgrade insitu, or get a fresh copy from the vendor.",
        )
    if manifest_bytes > _MOST_MANIFEST_BYTES:
        raise KitRefusedError("The kit is damaged: its manifest is over 64 MiB.")
    return int(PREAMBLE.size + links * _LINK.size + manifest_bytes + _SIGNATURE_BYTES)


def signed_by(key: bytes, message: bytes, signature: bytes) -> bool:
    """Whether this key made the signature."""
    try:
        Ed25519PublicKey.from_public_bytes(key).verify(signature, message)
    except InvalidSignature:
        return False
    return True


def unseal(head: bytes, trusted: bytes | None) -> tuple[bytes, bytes]:
    """The manifest and its signer. With no trusted key, this shows only that the head is whole."""
    if len(head) != head_length(head):
        raise KitRefusedError("The kit is cut short.")
    _, _, links, _, signer = PREAMBLE.unpack_from(head)
    signed, signature = head[:-_SIGNATURE_BYTES], head[-_SIGNATURE_BYTES:]
    if not signed_by(signer, signed, signature):
        raise KitRefusedError("The kit's signature is wrong: it was changed after signing.")
    manifest_start = PREAMBLE.size + links * _LINK.size
    if trusted is not None:
        for old, new, endorsement in _LINK.iter_unpack(signed[PREAMBLE.size : manifest_start]):
            if old == trusted and signed_by(old, _ENDORSEMENT + new, endorsement):
                trusted = new
        if signer != trusted:
            raise KitRefusedError(
                "The kit is signed by a key that is not the trusted one or its successor.",
                "Check with the vendor that the kit and vendor.pub belong together.",
            )
    return signed[manifest_start:], signer
