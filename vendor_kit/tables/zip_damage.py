"""What `zipfile` raises for a member that it cannot unpack."""

import zlib
from compression.zstd import ZstdError
from lzma import LZMAError
from zipfile import BadZipFile

# RuntimeError: a password, or a method of compression that zipfile lacks.
ZIP_DAMAGE = (BadZipFile, zlib.error, LZMAError, ZstdError, EOFError, RuntimeError)
