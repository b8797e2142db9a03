"""Kits, models and secrets on their way through the database, to be verified by their users."""

import os
from collections.abc import Iterator
from functools import partial
from io import BytesIO
from typing import BinaryIO

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Connection, select

from agent.store.dialects import put
from agent.store.schema import shared_files
from vendor_kit.common.errors import InsituError

_PIECE_BYTES = 4 << 20
_NONCE_BYTES = 12


def upload(connection: Connection, name: str, stream: BinaryIO) -> None:
    """It takes the place of any file of that name."""
    count = 0
    for count, data in enumerate(iter(partial(stream.read, _PIECE_BYTES), b""), 1):
        put(connection, shared_files, [{"name": name, "piece": count, "data": data}])
    rest = shared_files.delete().where(shared_files.c.name == name, shared_files.c.piece > count)
    connection.execute(rest)


def pieces(connection: Connection, name: str) -> Iterator[bytes]:
    """The content of a file. There is none if the database lacks it."""
    its = select(shared_files.c.data).where(shared_files.c.name == name)
    number = 1
    while (data := connection.scalar(its.where(shared_files.c.piece == number))) is not None:
        yield data
        number += 1


def names_in(connection: Connection, folder: str) -> list[str]:
    """The files whose names begin with this folder's."""
    inside = shared_files.c.name.startswith(f"{folder}/") & (shared_files.c.piece == 1)
    return list(connection.scalars(select(shared_files.c.name).where(inside)))


def _cipher(identity: bytes) -> AESGCM:
    key = HKDF(hashes.SHA256(), 32, salt=None, info=b"insitu shared secrets").derive(identity)
    return AESGCM(key)


def upload_secret(connection: Connection, name: str, secret: bytes, identity: bytes) -> None:
    """Encrypted under the site's signing key, which only admin hosts hold."""
    nonce = os.urandom(_NONCE_BYTES)
    upload(
        connection, name, BytesIO(nonce + _cipher(identity).encrypt(nonce, secret, name.encode()))
    )


def secret(connection: Connection, name: str, identity: bytes) -> bytes:
    """What `upload_secret` was given."""
    data = b"".join(pieces(connection, name))
    try:
        return _cipher(identity).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], name.encode())
    except InvalidTag, ValueError:
        raise InsituError(
            f"The site's {name} is damaged in the database, or is for another keys/identity.key.",
            "Copy both files from the folder of another admin host.",
        ) from None
