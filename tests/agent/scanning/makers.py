"""Containers made in Python: ordinary ones, and those that no ordinary tool would write."""

import base64
import binascii
import bz2
import gzip
import hashlib
import io
import lzma
import random
import struct
import tarfile
import warnings
import zipfile
import zlib
from email.message import EmailMessage

from vendor_kit.features.builder import PeSpec, build_pe

HEADERS = b"From: a@example.org\nTo: b@example.org\nSubject: Invoice\nMIME-Version: 1.0\n"
_BASE64, _QUOTED = b"Content-Transfer-Encoding: base64", b"quoted-printable"
_MESSAGE = b"message/rfc822"
STUB = build_pe(PeSpec(imports={"stub.dll": ["Unpack"]}))
NOISE = b"\xff\xd8\xff\xe0" + random.Random(0).randbytes(5000)
# Harmless, like every file here. The tests correct one as malicious and the other as benign.
BAD, GOOD = (build_pe(PeSpec(overlay=random.Random(seed).randbytes(2001))) for seed in (1, 2))


def digest(data):
    return hashlib.sha256(data).hexdigest()


def zipped(members, method=zipfile.ZIP_DEFLATED, edit=None):
    """`members` is a dictionary or pairs. `edit` may change the directory before it is written."""
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", method) as archive, warnings.catch_warnings(action="ignore"):
        for name, content in members.items() if isinstance(members, dict) else members:
            archive.writestr(zipfile.ZipInfo(name), content, method)
        if edit:
            edit(archive)
    return stream.getvalue()


def directory_says(data, **fields):
    def edit(archive):
        for field, value in fields.items():
            setattr(archive.filelist[-1], field, value)

    return zipped({"notes.txt": b"Hello", "a.exe": data}, edit=edit)


def tarred(members):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return stream.getvalue()


def gzipped(data):
    return gzip.compress(data, 1, mtime=0)


def zeros(mebibytes, start=b""):
    """A gzip stream, made from one packed mebibyte. Its trailer is wrong, and is never reached."""
    packer = zlib.compressobj(9, wbits=31)
    head = packer.compress(start) + packer.flush(zlib.Z_FULL_FLUSH)
    return head + (packer.compress(bytes(1 << 20)) + packer.flush(zlib.Z_FULL_FLUSH)) * mebibytes


def nested(data, depth):
    return nested(zipped({"a": data}), depth - 1) if depth else data


def mail(data, name="a.exe"):
    message = EmailMessage()
    message["From"], message["To"], message["Subject"] = "a@example.org", "b@example.org", "Invoice"
    message.set_content("Please see the attachment.")
    message.add_attachment(data, "application", "octet-stream", filename=name)
    message.set_boundary(f"part{zlib.crc32(data):08x}")
    return message.as_bytes()


def multipart(part_headers, body, boundary=b"b", stated=b"b", before=b"", after=b""):
    return b"".join(
        [
            HEADERS + b'Content-Type: multipart/mixed; boundary="%b"\n\n' % stated + before,
            b"\n--%b\nContent-Type: text/plain\n\nHello\n" % boundary,
            b"--%b\n%b\n\n%b\n--%b--\n" % (boundary, part_headers, body, boundary) + after,
        ]
    )


def encoded_as(encoding, body, kind=b"application/octet-stream", **options):
    headers = b"Content-Type: %b\nContent-Transfer-Encoding: %b" % (kind, encoding)
    return multipart(headers, body, **options)


def mbox(*messages):
    return b"".join(b"From a@example.org Mon Jan  4 10:00:00 2027\n%b\n" % m for m in messages)


def uuencoded(data):
    lines = (binascii.b2a_uu(data[at : at + 45], backtick=True) for at in range(0, len(data), 45))
    return b"begin 644 a.exe\n" + b"".join(lines) + b"`\nend\n"


def tnef(data, as_property=False):
    def attribute(level, name, value):
        checksum = struct.pack("<H", sum(value) & 0xFFFF)
        return struct.pack("<BII", level, name, len(value)) + value + checksum

    properties = (
        struct.pack("<IHHII", 1, 0x102, 0x3701, 1, len(data)) + data + bytes(-len(data) % 4)
    )
    return b"".join(
        [
            b"\x78\x9f\x3e\x22\1\0" + attribute(1, 0x89006, b"\0\0\1\0"),
            attribute(2, 0x69002, b"\1" + bytes(13)) + attribute(2, 0x18010, b"a.exe\0"),
            attribute(2, 0x69005, properties) if as_property else attribute(2, 0x6800F, data),
        ]
    )


def rar4(data, flags=0):
    """Stored, by RARLAB's technical note. No free program writes RAR."""

    def block(kind, flags, fields):
        body = struct.pack("<BHH", kind, flags, 7 + len(fields)) + fields
        return struct.pack("<H", zlib.crc32(body) & 0xFFFF) + body

    sizes = len(data), len(data)
    file = struct.pack("<IIBIIBBHI", *sizes, 2, zlib.crc32(data), 0x21 << 16, 20, 0x30, 5, 32)
    blocks = block(0x73, 0, bytes(6)) + block(0x74, 0x8000 | flags, file + b"a.exe")
    return b"Rar!\x1a\x07\0" + blocks + data + block(0x7B, 0x4000, b"")


def rar5(data, flags=0, encrypted=False):
    def number(value):
        return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + number(value >> 7)

    def block(fields):
        body = number(len(fields)) + fields
        return struct.pack("<I", zlib.crc32(body)) + body

    extra = b"\x24\1\0\0\x0f" + bytes(32) if encrypted else b""
    size, crc = number(len(data)), struct.pack("<I", zlib.crc32(data))
    file = bytes([2, 2 | flags | bool(extra)]) + number(len(extra)) * bool(extra) + size
    file += b"\4" + size + b"\x20" + crc + b"\0\0\5a.exe" + extra
    return b"Rar!\x1a\x07\1\0" + block(b"\1\0\0") + block(file) + data + block(b"\5\0\0")


def ole_package(data):
    body = b"\2\0a.exe\0C:\\a.exe\0\0\0\3\0\x09\0\0\0C:\\a.exe\0" + struct.pack("<I", len(data))
    return struct.pack("<I", len(body + data)) + body + data


def rtf(data):
    native = struct.pack("<III", 0x501, 2, 8) + b"Package\0" + bytes(8)
    package = ole_package(data)[4:]
    digits = (native + struct.pack("<I", len(package)) + package).hex("\n", -40).encode()
    return rb"{\rtf1{\object\objemb{\*\objclass Package}{\*\objdata " + digits + b"}}}"


def onenote(data):
    guid = bytes.fromhex("e716e3bd65261145a4c48d4d0b7a9eac")
    return NOISE + guid + struct.pack("<Q12x", len(data)) + data + NOISE


def pdf(data=None, password=None):
    from pypdf import PdfWriter

    writer, stream = PdfWriter(), io.BytesIO()
    writer.add_blank_page(100, 100)
    if data:
        writer.add_attachment("a.exe", data)
    if password is not None:
        writer.encrypt(password, "owner", algorithm="AES-128")
    writer.write(stream)
    return stream.getvalue()


def docx(**more):
    parts = {"[Content_Types].xml": b"<Types/>", "word/document.xml": b"<w:t>Hello</w:t>" * 2000}
    return zipped(parts | {"word/media/image1.jpeg": NOISE} | more)


def _lines(data):
    return base64.encodebytes(data)


def _quoted(data):
    return binascii.b2a_qp(data, istext=False)


def _unlisted(data):
    return zipped({"notes.txt": b"Hello", "a.exe": data}, edit=lambda z: z.filelist.pop())


def _overlap(archive):
    archive.filelist[1].header_offset = 100


def _padded_lines(data):
    return b"\n".join(base64.b64encode(data[at : at + 50]) for at in range(0, len(data), 50))


def _in_halves(compress, between=b""):
    return lambda data: compress(data[:1000]) + between + compress(data[1000:])


def _zip_of(data, method=zipfile.ZIP_DEFLATED):
    return zipped({"notes.txt": b"Hello", "a.exe": data}, method)


# Each wraps a file so that some ordinary program gets it back whole.
ORDINARY = {
    "zip": _zip_of,
    "zip, stored": lambda data: _zip_of(data, zipfile.ZIP_STORED),
    "zip, bzip2": lambda data: _zip_of(data, zipfile.ZIP_BZIP2),
    "zip, LZMA": lambda data: _zip_of(data, zipfile.ZIP_LZMA),
    "zip, Zstandard": lambda data: _zip_of(data, zipfile.ZIP_ZSTANDARD),
    "tar": lambda data: tarred({"notes.txt": b"Hello", "a.exe": data}),
    "gzip": gzipped,
    "bzip2": bz2.compress,
    "xz": lambda data: lzma.compress(data, preset=0),
    "lzma": lambda data: lzma.compress(data, lzma.FORMAT_ALONE, preset=0),
    "RAR 4": rar4,
    "RAR 5": rar5,
    "mail": mail,
    "mail, CRLF": lambda data: mail(data).replace(b"\n", b"\r\n"),
    "mail, quoted-printable": lambda data: encoded_as(_QUOTED, _quoted(data)),
    "mail, uuencode": lambda data: HEADERS + b"\nHello\n\n" + uuencoded(data),
    "mail, forwarded": lambda data: multipart(b"Content-Type: message/rfc822", mail(data)),
    "mbox": lambda data: mbox(mail(b"Hello"), mail(data), mail(b"Goodbye")),
    "TNEF": tnef,
    "TNEF, as a property": lambda data: tnef(data, as_property=True),
    "docx": lambda data: docx(**{"word/embeddings/a.bin": data}),
    "RTF": rtf,
    "PDF": pdf,
}
ODD = {
    "PDF with an empty password": lambda data: pdf(data, ""),
    "OneNote": onenote,
    "zip after other data": lambda data: NOISE + _zip_of(data),
    "zip before other data": lambda data: _zip_of(data) + NOISE * 300,
    "zip after gzip": lambda data: gzipped(b"Hello") + _zip_of(data),
    "zip with a long comment": lambda data: _zip_of(data)[:-2] + b"\0\xf0" + bytes(0xF000),
    "zip, first of two": lambda data: _zip_of(data) + _zip_of(b"Hello"),
    "zip, second of two": lambda data: _zip_of(b"Hello") + _zip_of(data),
    "zip, first of one name": lambda data: zipped([("a", data), ("a", b"Hello")]),
    "zip, second of one name": lambda data: zipped([("a", b"Hello"), ("a", data)]),
    "zip, not in the directory": _unlisted,
    "zip without a directory": lambda data: _zip_of(data).rpartition(b"PK\1\2")[0],
    "zip, listed as a folder": lambda data: directory_says(data, external_attr=0o40755 << 16 | 16),
    "zip, listed as a link": lambda data: directory_says(data, external_attr=0o120777 << 16),
    "zip, named as a folder": lambda data: zipped({"a/": data}),
    "zip, listed as empty": lambda d: directory_says(d, file_size=0, compress_size=0, CRC=0),
    "zip, listed as stored": lambda data: directory_says(data, compress_type=0),
    "zip, listed as encrypted": lambda data: directory_says(data, flag_bits=1),
    "zip with a wrong checksum": lambda data: directory_says(data, CRC=1),
    "zip with a bad Unicode name": lambda d: directory_says(d, extra=b"up\2\0\1\0"),
    "zip, overlapped": lambda data: zipped({"a.exe": data, "b": b"Hello"}, edit=_overlap),
    "zip with odd names": lambda data: zipped({"../../\x1b[2J\n\u202e" + "a" * 900: data}),
    "self-extracting zip": lambda data: STUB + _zip_of(data),
    "self-extracting RAR": lambda data: STUB + rar4(data),
    "RAR after other data": lambda data: NOISE + rar5(data),
    "RAR after gzip": lambda data: gzipped(b"Hello") + rar5(data),
    "RAR, second of two": lambda data: rar4(b"Hello") + rar4(data),
    "tar after an end mark": lambda data: tarred({"a": b"Hello"}) + tarred({"a": data}),
    "tar that begins with MZ": lambda data: tarred({"MZ": b"Hello", "a": data}),
    "gzip in two streams": _in_halves(gzipped),
    "gzip with zeros between": _in_halves(gzipped, bytes(9)),
    "gzip, first of two files": lambda data: gzipped(data) + gzipped(b"Hello"),
    "gzip, second of two files": lambda data: gzipped(b"Hello") + gzipped(data),
    "gzip without its trailer": lambda data: gzipped(data)[:-8],
    "bzip2 in two streams": _in_halves(bz2.compress),
    "xz with padding between": _in_halves(lzma.compress, bytes(8)),
    "uuencode alone": uuencoded,
    "mail, x-uuencode": lambda data: encoded_as(b"x-uuencode", uuencoded(data)),
    "mail, binary": lambda data: encoded_as(b"binary", data),
    "mail, as text": lambda data: encoded_as(b"base64", _lines(data), b"text/plain"),
    "mail, as the body": lambda d: HEADERS + _BASE64 + b"\n\n" + _lines(d),
    "mail, a comment": lambda data: encoded_as(b"\n (odd) BASE64 ;", _lines(data)),
    "mail, two encodings": lambda data: encoded_as(b"7bit\n" + _BASE64, _lines(data)),
    "mail, padding on each line": lambda data: encoded_as(b"base64", _padded_lines(data)),
    "mail, no padding": lambda data: encoded_as(b"base64", _lines(data).replace(b"=", b"")),
    "mail, noise in base64": lambda d: encoded_as(b"base64", _lines(d).replace(b"\n", b"*\xff\n ")),
    "mail, text after base64": lambda data: encoded_as(b"base64", _lines(data) + b"=\nA footer"),
    "mail, wrong boundary": lambda data: encoded_as(b"base64", _lines(data), stated=b"other"),
    "mail, semicolons in the boundary": lambda d: encoded_as(
        b"binary", d, boundary=b"a;b;c", stated=b"a;b;c"
    ),
    "mail, an open quote": lambda d: encoded_as(b"base64", _lines(d), stated=b'b"; a="; b; c"'),
    "mail, before the parts": lambda d: multipart(b"A: b", b"Hello", before=mail(d)),
    "mail, after the parts": lambda d: multipart(b"A: b", b"Hello", after=mail(d)),
    "mail, no blank line": lambda data: b"1.0\n".join(mail(data).rsplit(b"1.0\n\n", 1)),
    "mail, no end": lambda data: mail(data).rpartition(b"\n--")[0],
    "mail after other text": lambda data: b"220 mail ready\nDATA\n" + mail(data),
    "mail after a byte order mark": lambda data: b"\xef\xbb\xbf\n" + mail(data),
    "mail, carriage returns": lambda data: mail(data).replace(b"\n", b"\r"),
    "mail, many headers": lambda data: b"X-Padding: a\n" * 20_000 + mail(data),
    "mail, forwarded in base64": lambda d: encoded_as(b"base64", _lines(mail(d)), _MESSAGE),
    "mail, forwarded and quoted": lambda d: encoded_as(_QUOTED, _quoted(mail(d)), _MESSAGE),
    "mail, quoted in a bounce": lambda data: HEADERS + b"\nUndeliverable:\n\n" + mail(data),
    "mbox, split inside a part": lambda d: mbox(mail(d).replace(b"Please", b"\n" + mbox(b"A: b"))),
}
