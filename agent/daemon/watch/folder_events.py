"""The kernel's word on what changes in a tree of folders. Names may be any bytes."""

import errno
import os
from contextlib import suppress
from pathlib import Path

from inotify_simple import INotify, flags

_ARRIVAL = flags.CREATE | flags.MOVED_TO | flags.ATTRIB
_MASK = _ARRIVAL | flags.MODIFY | flags.ONLYDIR | flags.DONT_FOLLOW


class FolderEvents:
    """`exhausted` tells that the host has no inotify watches left, so changes go unreported."""

    def __init__(self) -> None:
        self._folders: dict[int, Path] = {}
        self._inotify = None
        with suppress(OSError):
            self._inotify = INotify()
        self.exhausted = self._inotify is None

    def follow(self, top: Path) -> None:
        """Report on this folder and on all below it."""
        pending = [top]
        while pending and self._inotify:
            folder = pending.pop()
            try:
                self._folders[self._inotify.add_watch(folder, _MASK)] = folder
                with os.scandir(folder) as entries:
                    pending += (Path(e) for e in entries if e.is_dir(follow_symlinks=False))
            except OSError as error:  # a sweep reports what cannot be read
                self.exhausted |= error.errno == errno.ENOSPC

    def changes(self) -> tuple[set[Path], bool]:
        """The files and folders that changed since the last call, and whether any were missed."""
        files: set[Path] = set()
        arrived: set[Path] = set()
        overflowed = False
        for event in self._inotify.read(timeout=0) if self._inotify else ():
            if event.mask & flags.Q_OVERFLOW:
                overflowed = True
            elif event.mask & flags.IGNORED:
                self._folders.pop(event.wd, None)
            elif folder := self._folders.get(event.wd):
                (arrived if event.mask & flags.ISDIR else files).add(folder / event.name)
        for folder in arrived:
            self.follow(folder)
        return files | arrived, overflowed

    def close(self) -> None:
        """Release the kernel's watches."""
        if self._inotify:
            self._inotify.close()
