"""Open a container and all that is nested in it. This runs in a worker: see `pool`."""

import errno
import hashlib
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from typing import IO

from vendor_kit.features.causes import Cause
from vendor_kit.features.containers import zips
from vendor_kit.features.containers.entries import ContainerEntry, ContainerError, damaged
from vendor_kit.features.containers.findings import ContainerLimits, Finding, Kind
from vendor_kit.features.containers.formats import SEARCHED_BYTES, may_hold_files
from vendor_kit.features.containers.readers import HEAD_BYTES, Reader, readers_for
from vendor_kit.features.content import Content, is_eicar, is_program
from vendor_kit.features.samples import too_large

_LONGEST_NAME = 256
_LONGEST_REASON = 300
_MOST_LIKE_FAULTS = 20  # reported for one container
_TAIL_BYTES = 128 << 10

Report = Callable[[Finding, bytes], None]


class _LimitError(BaseException):
    """Ends the whole job, past every reader's handlers."""

    def __init__(self, cause: Cause, reason: str) -> None:
        self.finding = Finding.fault(cause, reason)


def unpack(
    content: Content,
    limits: ContainerLimits,
    max_file_bytes: int,
    password: str | None,
    report: Report,
) -> None:
    """Report every member and fault. A program comes with its bytes, the first time."""
    job = _Job(content.size, limits, max_file_bytes, password, report)
    try:
        readers = readers_for(content, is_program(content), password)
        job.open(readers, "", 1)
    except _LimitError as over:
        report(over.finding, b"")


class _Job:
    def __init__(
        self,
        size: int,
        limits: ContainerLimits,
        max_file_bytes: int,
        password: str | None,
        report: Report,
    ) -> None:
        self._limits, self._max_file_bytes = limits, max_file_bytes
        self._password, self._report = password, report
        self._most_bytes = limits.bytes_for(size)
        self._bytes = self._members = 0
        self._kinds: dict[str, Kind] = {}
        self._heads: set[bytes] = set()  # of the containers among the members
        self._faults: Counter[object] = Counter()

    def open(self, readers: list[Reader], parent: str, depth: int) -> None:
        """Read one container, in each of its formats."""
        given: set[Finding] = set()  # two readers, or two trees of a disc, can give one member
        for reader in readers:
            if reader.head in self._heads:
                continue
            fail = partial(self._fault, parent=parent, trace=reader.trace)
            try:
                for entry in reader.entries():
                    name = _as_text(entry.name[-_LONGEST_NAME:])
                    found = Finding(parent, name, Kind.OTHER, entry.fragment)
                    self._member(entry, found, depth, given, partial(fail, of=found))
            except ConnectionError:
                raise
            except Exception as error:
                fail(error)

    def _member(
        self,
        entry: ContainerEntry,
        found: Finding,
        depth: int,
        given: set[Finding],
        fail: Callable[[Exception], None],
    ) -> None:
        self._members += 1
        if self._members > self._limits.max_members:
            reason = f"It holds over the limit of {self._limits.max_members:,} files"
            raise _LimitError(Cause.MEMBERS, reason)
        if entry.stated_size > self._most_bytes - self._bytes:
            fail(ContainerError(Cause.TOTAL_SIZE, self._too_much()))
            return
        with ExitStack() as stack:
            held = _Held(stack)
            try:
                for piece in self._counted(entry):
                    held.add(piece)
            except Exception as error:  # what came before it is still judged
                fail(error)
            found = found._replace(sha256=(sha256 := held.hash.hexdigest()), size=held.size)
            if not held.size or found in given:
                return
            given.add(found)
            if sha256 in self._kinds:
                self._report(found._replace(kind=self._kinds[sha256]), b"")
            else:
                self._examine(found, held, depth)

    def _examine(self, found: Finding, held: _Held, depth: int) -> None:
        assert found.sha256
        content = held.content()
        program = is_program(content)
        fits = content.size <= self._max_file_bytes
        if program and fits:
            content = Content.of(content.read())
        readers = [] if held.dropped else readers_for(content, program, self._password)
        oversize = (program and not fits) or (held.dropped and zips.has_directory(held.tail()))
        kind = Kind.CONTAINER if readers or oversize else Kind.OTHER
        kind = Kind.EICAR if is_eicar(content) else Kind.PROGRAM if program and fits else kind
        self._kinds[found.sha256] = kind
        if kind == Kind.CONTAINER:
            self._heads.add(content.read(0, HEAD_BYTES))
        self._report(found._replace(kind=kind), content.read() if kind == Kind.PROGRAM else b"")
        del content
        if oversize:
            reason = too_large(held.size, self._max_file_bytes if program else SEARCHED_BYTES)
            self._fault(ContainerError(Cause.FILE_SIZE, reason), found.sha256)
        if readers and depth >= self._limits.max_depth:
            reason = f"It is nested over the limit of {self._limits.max_depth} deep"
            self._fault(ContainerError(Cause.DEPTH, reason), found.sha256)
        elif readers:
            self.open(readers, found.sha256, depth + 1)

    def _counted(self, entry: ContainerEntry) -> Iterator[bytes]:
        for piece in entry.pieces:
            self._bytes += len(piece)
            if self._bytes > self._most_bytes:
                raise _LimitError(Cause.TOTAL_SIZE, self._too_much())
            yield piece

    def _too_much(self) -> str:
        return f"It unpacks to over the limit of {self._most_bytes >> 20:,} MiB for this file"

    def _fault(
        self, error: Exception, parent: str, trace: bool = False, of: Finding | None = None
    ) -> None:
        fault = _as_fault(error)
        name, fragment = (of.name, of.fragment) if of else ("", False)
        if fault.cause == Cause.BROKEN_CONTAINER and (trace or fragment):
            return
        self._faults[parent, fault.cause] += 1
        if self._faults[parent, fault.cause] <= _MOST_LIKE_FAULTS:
            reason = _as_text(fault.reason[:_LONGEST_REASON])
            self._report(Finding.fault(fault.cause, reason, parent, name), b"")


def _as_text(text: str) -> str:
    """Names are whatever bytes their maker chose."""
    return text.replace("\0", "").encode(errors="replace").decode()


def _as_fault(error: Exception) -> ContainerError:
    if isinstance(error, ContainerError):
        return error
    if isinstance(error, MemoryError) or type(error).__name__ == "LimitReachedError":  # pypdf's
        return ContainerError(Cause.MEMORY, "Unpacking it needs too much memory")
    if isinstance(error, RecursionError):
        return ContainerError(Cause.DEPTH, "Its parts are nested too deep")
    if isinstance(error, ImportError):
        return ContainerError(None, f"The installation is not whole ({error})")
    if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL, errno.EOVERFLOW):
        return ContainerError(None, f"It could not be unpacked on this host ({error.strerror})")
    return damaged(str(error).strip(". ") or type(error).__name__)


class _Held:
    """A member as it is unpacked: in memory, or if large in a file without a name.

    A large member that begins as nothing of interest is only hashed, and is then `dropped`.
    """

    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        self._pieces: list[bytes] = []
        self._file: IO[bytes] | None = None
        self._tail = b""
        self.hash = hashlib.sha256()
        self.size = 0
        self.dropped = False

    def add(self, piece: bytes) -> None:
        if self.dropped:
            self._tail = self._tail[len(piece) - _TAIL_BYTES :] * (len(piece) < _TAIL_BYTES) + piece
        elif self._file:
            self._write(self._file, piece)
        else:
            self._pieces.append(piece)
        self.hash.update(piece)
        self.size += len(piece)
        if self.size > SEARCHED_BYTES and not self._file and not self.dropped:
            head = self.content()
            if head.read(0, 2) == b"MZ" or may_hold_files(head, False):
                file = self._stack.enter_context(tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                self._write(file, head.read())
                self._file, self._pieces = file, []
            else:
                self.dropped, self._tail = True, head.read(head.size - _TAIL_BYTES)
                self._pieces = [head.read(0, _TAIL_BYTES)]

    @staticmethod
    def _write(file: IO[bytes], piece: bytes) -> None:
        left = memoryview(piece)
        while left:
            left = left[file.write(left) :]

    def content(self) -> Content:
        if self._file:
            return Content.of(self._file.fileno())
        self._pieces = [b"".join(self._pieces)]
        return Content.of(self._pieces[0])

    def tail(self) -> Content:
        return Content.of(self._tail)
