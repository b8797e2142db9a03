"""The only code in insitu that reaches the internet."""

import hashlib
import os
import re
import shutil
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO, cast

import httpx2
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.file_download import http_get
from huggingface_hub.utils import build_hf_headers, disable_progress_bars  # type: ignore[attr-defined]

from vendor_kit.common.errors import InsituError
from vendor_kit.common.files import sync_directory
from vendor_kit.common.progress import Progress
from vendor_kit.starter.published import MODEL_SHA256, HubFile
from vendor_kit.tables.ember2024 import unpacking

_ANSWER_SECONDS = 30
_MEGABYTE = 10**6


def download(file: HubFile, folder: Path, progress: Progress) -> None:
    """Fetch `file` into `folder`, going on from the bytes that an earlier run left.

    `hf_hub_download` starts a file afresh in each process, so this calls the two steps beneath it.
    """
    url = hf_hub_url(file.repo, file.name, repo_type=file.repo_type)
    try:
        about = get_hf_file_metadata(url, timeout=_ANSWER_SECONDS)
        partial = _partial(folder, file.name, f"{about.etag} {about.size}")
        with partial.open("ab") as stream, disable_progress_bars():
            _check_space(folder, (about.size or 0) - stream.tell())
            http_get(
                url,
                cast(BinaryIO, _Reporting(stream, file.name, about.size, progress)),
                resume_size=stream.tell(),
                headers=build_hf_headers(),
                expected_size=about.size,
            )
            stream.flush()
            os.fsync(stream.fileno())
    except (httpx2.HTTPError, httpx2.InvalidURL, HfHubHTTPError, OSError) as error:
        if isinstance(error, OSError) and error.errno:
            raise  # the disk's fault, not the network's
        reason = (str(error).strip() or type(error).__name__).splitlines()[0].rstrip(".")
        raise InsituError(
            f"{file.name} could not be fetched from {constants.ENDPOINT}: {reason}.",
            "Run this again to go on from here. Set HTTPS_PROXY or HF_ENDPOINT if you need a"
            " proxy or a mirror, or fetch the files elsewhere and give --from DIR.",
        ) from error
    if not _is_whole(partial, about.etag or ""):
        partial.unlink()
        raise InsituError(f"{file.name} arrived damaged.", "Run this again to fetch it afresh.")
    partial.replace(folder / file.name)
    sync_directory(folder)


class _Reporting:
    """A stream that tells `progress` how far it has been written."""

    def __init__(self, stream: BinaryIO, name: str, size: int | None, progress: Progress) -> None:
        self.tell, self.seek, self.truncate = stream.tell, stream.seek, stream.truncate
        self._stream, self._progress = stream, progress
        self._step, self._total = f"Fetching {name}, MB", size and -(-size // _MEGABYTE)

    def write(self, chunk: bytes) -> None:
        self._stream.write(chunk)
        self._stream.flush()
        self._progress(self._step, -(-self.tell() // _MEGABYTE), self._total)


def _partial(folder: Path, name: str, version: str) -> Path:
    """Bytes of another version of the file are of no use, and go."""
    partial = folder / f".{name}.{hashlib.sha256(version.encode()).hexdigest()[:16]}.partial"
    for other in set(folder.glob(f".{name}.*.partial")) - {partial}:
        other.unlink()
    return partial


def _check_space(folder: Path, needed: int) -> None:
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InsituError(
            f"{folder} has {free // _MEGABYTE:,} MB free, and needs {needed // _MEGABYTE:,} MB.",
            "Free some space, or name a folder on another disk with --folder.",
        )


def _is_whole(path: Path, etag: str) -> bool:
    """The Hub gives a large file's SHA-256 as its ETag. A mirror may give another hash."""
    with path.open("rb") as stream:
        digest = hashlib.file_digest(stream, "sha256").hexdigest()
    if digest in (etag, MODEL_SHA256):
        return True
    if not zipfile.is_zipfile(path):
        return not re.fullmatch("[0-9a-f]{64}", etag)
    with suppress(InsituError), unpacking(path), zipfile.ZipFile(path) as archive:
        return archive.testzip() is None
    return False
