"""A report's file: signed by the site, then sealed to the vendor. Bytes in, bytes out.

The clear header names the format and the recipient. Both the seal and the signature cover it,
so one recipient cannot pass a report on to another as if the site had sent it there.
"""

import hashlib
import struct
from dataclasses import dataclass

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hpke
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import ValidationError

from vendor_kit.audit.report import SiteReport
from vendor_kit.common.errors import InsituError
from vendor_kit.common.records import describe_invalid
from vendor_kit.kit.envelope import signed_by
from vendor_kit.kit.keys import fingerprint

FORMAT = 1
MOST_BYTES = 4 << 20
_MAGIC = b"INSITUREP\0"
_HEADER = struct.Struct(">10sH32s")  # magic, format, the recipient's public key
_SIGNING = struct.Struct("32s64s")  # the site's public key, its signature
_SUITE = hpke.Suite(hpke.KEM.X25519, hpke.KDF.HKDF_SHA256, hpke.AEAD.CHACHA20_POLY1305)
_AGAIN = "Ask the site for a new report."


class ReportRefusedError(InsituError):
    """A file that cannot be taken as a site's report."""

    def __init__(self, cause: str, remedy: str = _AGAIN) -> None:
        super().__init__(cause, remedy)


class OtherRecipientError(ReportRefusedError):
    """A report that is sealed to another report key."""


@dataclass(frozen=True)
class Opened:
    """A report whose signature holds."""

    report: SiteReport
    key: str  # the fingerprint of the site's identity key
    digest: str  # of what was signed, so sealing a report again does not make it new


def seal(body: bytes, identity: Ed25519PrivateKey, recipient: bytes) -> bytes:
    """Sign `body` with the site's key, and encrypt it to the vendor's report key."""
    header = _HEADER.pack(_MAGIC, FORMAT, recipient)
    signing = _SIGNING.pack(identity.public_key().public_bytes_raw(), identity.sign(header + body))
    public = X25519PublicKey.from_public_bytes(recipient)
    return header + _SUITE.encrypt(signing + body, public, header)


def unseal(sealed: bytes, key: X25519PrivateKey) -> Opened:
    """Decrypt a report and check its signature, or raise `ReportRefusedError`."""
    header = _checked_header(sealed, key.public_key().public_bytes_raw())
    try:
        plain = _SUITE.decrypt(sealed[len(header) :], key, header)
    except InvalidTag as error:
        raise ReportRefusedError("It was changed or cut short after sealing.") from error
    signing, body = plain[: _SIGNING.size], plain[_SIGNING.size :]
    signer, signature = _SIGNING.unpack(signing.ljust(_SIGNING.size))
    if not signed_by(signer, header + body, signature):
        raise ReportRefusedError("It was changed after signing.")
    try:
        report = SiteReport.model_validate_json(body)
    except ValidationError as error:
        raise ReportRefusedError(
            f"Its contents cannot be read ({describe_invalid(error)[:200]}).",
            "If a newer insitu wrote it, upgrade insitu.",
        ) from error
    return Opened(report, fingerprint(signer), hashlib.sha256(signer + body).hexdigest())


def _checked_header(sealed: bytes, ours: bytes) -> bytes:
    if len(sealed) < _HEADER.size or not sealed.startswith(_MAGIC):
        raise ReportRefusedError(
            "It is not a site report, or its start is damaged.",
            "Give the file that the site wrote, copied as binary.",
        )
    _, version, recipient = _HEADER.unpack_from(sealed)
    if version != FORMAT:
        raise ReportRefusedError(
            f"It says that it has format {version}; this insitu reads format {FORMAT}.",
            "Upgrade insitu, or ask the site for a new report.",
        )
    if len(sealed) > MOST_BYTES:
        raise ReportRefusedError(f"It is over {MOST_BYTES >> 20} MiB, which no report is.")
    if recipient != ours:
        raise OtherRecipientError(
            f"It is sealed to another report key, {fingerprint(recipient)}.",
            "Audit it with the kit that the site has, and that kit's report key.",
        )
    return sealed[: _HEADER.size]
