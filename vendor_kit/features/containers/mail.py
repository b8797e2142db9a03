"""Readers of mail: MIME, mbox, uuencode, TNEF and S/MIME.

Mail programs forgive much, each in its own way. So a part is decoded in every way that its headers
allow, and text that is left over is searched for parts as well.
"""

import binascii
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from email import message_from_bytes
from email.header import decode_header, make_header
from email.message import Message
from itertools import chain, pairwise

from vendor_kit.features.causes import Cause
from vendor_kit.features.containers.entries import (
    ContainerEntry,
    damaged,
    encrypted,
    one_volume,
    unreadable,
    unsupported,
)
from vendor_kit.features.containers.formats import SIGNATURES
from vendor_kit.features.content import Content

_NEXT_MESSAGE = re.compile(rb"\nFrom [^\n]{0,200}\d\d:\d\d[^\n]{0,40}\n[!-9;-~]{1,200}:")
_BEFORE_HEADERS = re.compile(rb"(\xef\xbb\xbf)?\s*")
_REST_OF_HEADERS = re.compile(rb"(?:(?:[!-9;-~]{1,200}[ \t]*:|[ \t]+\S)[^\n]*\n)*+\r?\n?")
_OTHER_ENCODING = re.compile(
    rb"^(=ybegin .{0,60}line=\d+|\(This file must be converted with BinHex[^\n]*\s+:)", re.MULTILINE
)
_PGP = re.compile(rb"^-----BEGIN PGP MESSAGE-----\r?$", re.MULTILINE)
_UUENCODED = re.compile(
    rb"^begin(-base64)? [0-7]{3,4} ([^\r\n]*)\r?\n(.*?)(?:^(?:end|====)\s*$|(?=^begin[ -])|\Z)",
    re.MULTILINE | re.DOTALL,
)
_TNEF_ATTRIBUTE = struct.Struct("<BH2xI")  # level, name, size; a checksum follows the value
_TNEF_DATA, _TNEF_TITLE, _TNEF_PROPERTIES = 0x800F, 0x8010, (0x9003, 0x9005)
# PidTagAttachDataObject and PidTagAttachDataBinary, with one value.
_TNEF_OBJECT = re.compile(rb"(\x0d\x00|\x02\x01)\x01\x37\x01\0\0\0(....)", re.DOTALL)


class _Part(Message):
    def get_content_type(self) -> str:
        """An attached message stays bytes, since the parser would not decode it first."""
        stated = super().get_content_type()
        return f"application/{stated[8:]}" if stated.startswith("message/") else stated


def mail_entries(content: Content) -> Iterator[ContainerEntry]:
    """The parts of a message, or of each message of a mailbox."""
    later = content.find_all(_NEXT_MESSAGE) if content.read(0, 5) == b"From " else ()
    for start, stop in pairwise(chain([0], later, [content.size])):
        text = content.read(start, stop - start)
        text = _BEFORE_HEADERS.sub(b"", text, count=1)
        for part in message_from_bytes(text, _Part).walk():
            yield from _part_entries(part)


def _part_entries(part: Message) -> Iterator[ContainerEntry]:
    if part.is_multipart():
        for text in filter(None, (part.preamble, part.epilogue)):
            yield ContainerEntry("", [text.encode("ascii", "surrogateescape")])
        return
    name = _file_name(part)
    encodings = " ".join(map(str, part.get_all("content-transfer-encoding", ()))).lower()
    del part["content-transfer-encoding"]
    body = part.get_payload(decode=True)
    assert isinstance(body, bytes)
    if part.get_content_type() == "application/partial":
        yield unreadable(name, one_volume())
    for entry in _decodings(name, body, encodings):
        yield entry
        decoded = b"".join(entry.pieces)
        if _PGP.search(decoded) and part.get_content_type() != "text/html":
            yield unreadable(name, encrypted(Cause.ENCRYPTED_MAIL))
        if _OTHER_ENCODING.search(decoded):
            yield unreadable(name, unsupported("it is in yEnc or BinHex"))


def _file_name(part: Message) -> str:
    with suppress(Exception):  # only a label, however it is malformed
        return str(make_header(decode_header(part.get_filename(""))))
    return ""


def _decodings(name: str, body: bytes, encodings: str) -> Iterator[ContainerEntry]:
    if "base64" in encodings:
        # Some programs stop at padding, and others go on.
        runs = list(filter(None, map(_from_base64, body.split(b"="))))
        yield ContainerEntry(name, runs)
        if len(runs) > 1:
            yield ContainerEntry(name, runs[:1], fragment=True)
    if "quoted-p" in encodings:
        yield ContainerEntry(name, [binascii.a2b_qp(body)])
    if "uu" in encodings:
        yield from uuencoded_entries(Content.of(body))
    if encodings.strip() not in ("base64", "quoted-printable"):
        yield ContainerEntry(name, [body])


def _from_base64(text: bytes) -> bytes:
    try:
        return binascii.a2b_base64(text + b"==")
    except binascii.Error:  # one character is left over
        return binascii.a2b_base64(text + b"A==")[:-1]


def loose_part_entries(content: Content) -> Iterator[ContainerEntry]:
    """Encoded parts in text that is not a well-formed message: a bounce, or broken boundaries."""
    text, position = content.read(), 0
    while header := SIGNATURES["mime part"].search(text, position):
        line_end = text.find(b"\n", header.end()) + 1 or len(text)
        rest = _REST_OF_HEADERS.match(text, line_end)
        assert rest
        if (position := text.find(b"\n--", rest.end())) < 0:
            position = len(text)
        # A second header may name another encoding.
        headers = text[header.start() : rest.end()].lower()
        encodings = [name for name in ("base64", "quoted-printable") if name.encode() in headers]
        body = text[rest.end() : position].removesuffix(b"\r")
        if encodings == ["base64"] and (following := SIGNATURES["mime part"].search(body)):
            position = rest.end() + following.start()
        for encoding in encodings:
            yield from _decodings("", body, encoding)


def uuencoded_entries(content: Content) -> Iterator[ContainerEntry]:
    """Each file between `begin` and `end` lines."""
    for block in _UUENCODED.finditer(content.read()):
        is_base64, name, body = block.groups()
        data = _from_base64(body) if is_base64 else b"".join(map(_from_uu, body.splitlines()))
        yield ContainerEntry(name.decode(errors="replace"), [data])


def _from_uu(line: bytes) -> bytes:
    with suppress(binascii.Error, IndexError):
        return binascii.a2b_uu(line[: (((line[0] - 32) & 63) * 4 + 5) // 3])  # less any checksum
    return b""


def tnef_entries(content: Content) -> Iterator[ContainerEntry]:
    """The attachments in Outlook's winmail.dat, by [MS-OXTNEF]."""
    offset, title = 6, ""
    while content.size - offset >= _TNEF_ATTRIBUTE.size:
        level, name, size = _TNEF_ATTRIBUTE.unpack(content.read(offset, _TNEF_ATTRIBUTE.size))
        value = content.read(offset + _TNEF_ATTRIBUTE.size, size)
        if name == _TNEF_TITLE:
            title = value.rstrip(b"\0").decode("latin-1")
        elif name == _TNEF_DATA:
            yield ContainerEntry(title, [value])
        elif name in _TNEF_PROPERTIES:
            position = 0
            while found := _TNEF_OBJECT.search(value, position):
                position = found.end() + int.from_bytes(found[2], "little")
                interface = 16 if found[1] == b"\x0d\0" else 0
                yield ContainerEntry(title, [value[found.end() + interface : position]])
        if level not in (1, 2) or len(value) < size:
            raise damaged("an attribute runs past its end")
        offset += _TNEF_ATTRIBUTE.size + size + 2


def pkcs7_entries(content: Content) -> Iterator[ContainerEntry]:
    """The message inside an S/MIME signature."""
    from asn1crypto.cms import ContentInfo

    wrapper = ContentInfo.load(content.read())
    if wrapper["content_type"].native != "signed_data":
        raise encrypted(Cause.ENCRYPTED_MAIL)
    inner = wrapper["content"]["encap_content_info"]
    if inner["content_type"].native == "data" and (message := inner["content"].native):
        yield ContainerEntry("", [message])
