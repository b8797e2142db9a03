"""Facts about a file's signatures. Nothing is verified."""

import struct
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pefile
from asn1crypto import cms, core, tsp

from vendor_kit.features.columns import SIGNATURE_FIELDS
from vendor_kit.features.headers import SECURITY, certificate_table

_INDIRECT_DATA = "1.3.6.1.4.1.311.2.1.4"
_OPUS_INFO = "1.3.6.1.4.1.311.2.1.12"
_PROGRAM_NAME = b"\xa0"
_DIGESTS = ("md5", "sha1", "sha256", "sha384", "sha512")
_REVISION, _PKCS7 = 0x200, 2
_LONGEST_BLOB = 16 << 20  # parsing copies it several times; padding past this is never read
# asn1crypto parses lazily, and reports damage in all of these ways.
_DAMAGE = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError)


@dataclass(frozen=True)
class _Signature:
    certificates: int
    self_signed: bool
    has_program_name: bool
    countersigned_at: float | None


def describe_signatures(pe: pefile.PE, data: bytes) -> dict[str, float]:
    """The raw record's `authenticode` group. Damage sets `parse_error`, and raises nothing."""
    signatures: list[_Signature] = []
    damaged = False
    try:
        for blob in _blobs(pe, data):
            signatures += list(_signatures(cms.ContentInfo.load(blob)))  # all of a blob, or none
    except _DAMAGE:
        damaged = True
    times = [s.countersigned_at for s in signatures if s.countersigned_at is not None]
    values = (
        len(signatures),
        int(any(signature.self_signed for signature in signatures)),
        int(not all(signature.has_program_name for signature in signatures)),
        int(len(times) < len(signatures)),
        int(damaged),
        max((signature.certificates for signature in signatures), default=0),
        max([0, *times]),
        times[-1] - pe.FILE_HEADER.TimeDateStamp if times else 0,
    )
    return dict(zip(SIGNATURE_FIELDS, values, strict=True))


def _blobs(pe: pefile.PE, data: bytes) -> Iterator[bytes]:
    position, size = certificate_table(pe)
    end = position + size
    headers_end = pe.OPTIONAL_HEADER.get_file_offset() + pe.FILE_HEADER.SizeOfOptionalHeader
    if not size or pe.PE_TYPE is None or position < headers_end or end > len(data):
        return
    if pe.OPTIONAL_HEADER.DATA_DIRECTORY[SECURITY].get_file_offset() + 8 > headers_end:
        return
    while position + 8 <= end:
        length, revision, kind = struct.unpack_from("<IHH", data, position)
        if length <= 8 or position + length > end or revision != _REVISION:
            return
        if kind == _PKCS7:
            yield data[position + 8 : position + min(length, _LONGEST_BLOB)]
        position += length + -length % 8


def _signatures(envelope: cms.ContentInfo) -> Iterator[_Signature]:
    """The envelope's signature, then those nested in it."""
    signed, signer = _opened(envelope, _INDIRECT_DATA)
    attested, attached = _attributes(signer["signed_attrs"]), _attributes(signer["unsigned_attrs"])
    _require(not signed["crls"] and {"content_type", "message_digest"} <= attested.keys())
    certificates = [c.chosen for c in signed["certificates"] if c.name == "certificate"]
    opus = attested.get(_OPUS_INFO)
    yield _Signature(
        len(certificates),
        any(map(_is_self_signed, certificates[:-1])),
        opus is not None and core.load(_only(opus).dump()).contents.startswith(_PROGRAM_NAME),
        _countersigning_time(attached),
    )
    for nested in attached.get("microsoft_nested_signature", ()):
        yield from _signatures(nested)


def _opened(envelope: cms.ContentInfo, content_type: str) -> tuple[cms.SignedData, cms.SignerInfo]:
    _require(envelope["content_type"].native == "signed_data")
    signed = envelope["content"]
    _require(signed["encap_content_info"]["content_type"].native == content_type)
    _require(_only(signed["digest_algorithms"])["algorithm"].native in _DIGESTS)
    signer = _only(signed["signer_infos"])
    _require(signer["sid"].name == "issuer_and_serial_number")
    return signed, signer


def _countersigning_time(attached: dict[str, Any]) -> float | None:
    countersigner = attached.get("counter_signature")
    token = attached.get("microsoft_time_stamp_token")
    _require(countersigner is None or token is None)
    if countersigner is not None:
        time = _only(_attributes(_only(countersigner)["signed_attrs"])["signing_time"]).native
    elif token is not None:
        signed, _ = _opened(_only(token), "tst_info")
        time = tsp.TSTInfo.load(bytes(signed["encap_content_info"]["content"]))["gen_time"].native
    else:
        return None
    _require(time.tzinfo is not None)  # else the result would depend on this host's time zone
    return float(time.timestamp())


def _is_self_signed(certificate: cms.Certificate) -> bool:
    body = certificate["tbs_certificate"]
    issuer, subject = body["issuer"], body["subject"]
    # Decoding is slow, and only names of one length can differ in their string types alone.
    return len(issuer.dump()) == len(subject.dump()) and issuer.native == subject.native


def _attributes(attributes: cms.CMSAttributes) -> dict[str, Any]:
    return {attribute["type"].native: attribute["values"] for attribute in attributes}


def _only(values: core.SetOf) -> Any:
    [value] = values
    return value


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("not an Authenticode signature")
