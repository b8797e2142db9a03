"""The legacy zip cipher, compiled: in plain Python it gives about a megabyte a second."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyzipper.zipfile import CRCZipDecrypter
from pyzipper.zipfile_aes import AESZipExtFile

# Below this, loading Numba takes longer than it saves.
WORTH_COMPILING = 1 << 20


def speed_up(archive: Any) -> None:
    legacy = (m for m in archive.infolist() if m.is_encrypted and m.wz_aes_version is None)
    if sum(member.compress_size for member in legacy) > WORTH_COMPILING:
        archive.zipextfile_cls = _Member


class _Decrypter(CRCZipDecrypter):  # type: ignore[misc]
    key0: int
    key1: int
    key2: int

    def decrypt(self, data: bytes) -> bytes:
        content = np.frombuffer(bytearray(data), np.uint8)
        table = np.array(self.crctable, np.int64)
        keys = _compiled()(content, table, self.key0, self.key1, self.key2)
        self.key0, self.key1, self.key2 = keys
        return content.tobytes()


class _Member(AESZipExtFile):  # type: ignore[misc]
    def setup_crczipdecrypter(self) -> type[_Decrypter]:
        super().setup_crczipdecrypter()
        return _Decrypter


@cache
def _compiled() -> Callable[..., tuple[int, int, int]]:
    from vendor_kit.features.kernels import kernel

    return kernel(_decrypt)


def _decrypt(
    content: NDArray[np.uint8], crc: NDArray[np.int64], key0: int, key1: int, key2: int
) -> tuple[int, int, int]:
    """PKWARE's APPNOTE, section 6.1, in place."""
    for position in range(len(content)):
        mixed = (key2 | 2) & 0xFFFF
        plain = content[position] ^ ((mixed * (mixed ^ 1)) >> 8 & 0xFF)
        content[position] = plain
        key0 = (key0 >> 8) ^ crc[(key0 ^ plain) & 0xFF]
        key1 = ((key1 + (key0 & 0xFF)) * 134775813 + 1) & 0xFFFFFFFF
        key2 = (key2 >> 8) ^ crc[(key2 ^ (key1 >> 24)) & 0xFF]
    return key0, key1, key2
