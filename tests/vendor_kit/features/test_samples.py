import os
import socket
from pathlib import Path

import pytest

from vendor_kit.features.samples import (
    NotPE,
    UnreadableSample,
    read_descriptor,
    read_sample,
    walk,
)

NOBODY = 65534


def write(path, content=b"MZ"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    return path


def reason(path, limit=1000):
    with pytest.raises(UnreadableSample) as caught:
        read_sample(path, limit)
    return caught.value.reason


def test_folders_are_walked_in_order_whatever_the_names(tmp_path):
    names = ["\x1b[31m", "B", "a/x", "a/y/z", "b", "new\nline", os.fsdecode(b"\xff")]
    for name in reversed(names):
        write(tmp_path / name)
    assert list(walk([tmp_path])) == [tmp_path / name for name in names]


def test_special_files_and_loops_in_a_folder(tmp_path):
    write(tmp_path / "file")
    os.mkfifo(tmp_path / "fifo")
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind(str(tmp_path / "socket"))
    links = {"device": "/dev/zero", "up": ".", "link": "file", "loop": "loop", "broken": "none"}
    for name, target in links.items():
        (tmp_path / name).symlink_to(target)
    assert [path.name for path in walk([tmp_path])] == ["broken", "file", "link", "loop"]
    assert reason(tmp_path / "loop") == "Too many levels of symbolic links"
    assert tmp_path / "up/file" in walk([tmp_path / "up"])
    for name in ("fifo", "device", "socket"):
        assert list(walk([tmp_path / name])) == [tmp_path / name]
        assert reason(tmp_path / name) == "Not a regular file"


def test_nesting_deeper_than_pythons_stack(tmp_path):
    folders = [tmp_path]
    for _ in range(1200):
        folders.append(folders[-1] / "d")
        folders[-1].mkdir()
    deepest = write(folders[-1] / "file")
    try:
        assert list(walk([tmp_path])) == [deepest]
    finally:  # pytest's own clean-up recurses
        deepest.unlink()
        for folder in reversed(folders[1:]):
            folder.rmdir()


def test_missing_and_vanishing_files(tmp_path):
    write(tmp_path / "a")
    vanishing = write(tmp_path / "b")
    paths = walk([tmp_path, tmp_path / "missing"])
    next(paths)
    vanishing.unlink()
    assert [reason(path) for path in paths] == ["No such file or directory"] * 2


def test_unreadable_files_and_folders(tmp_path, monkeypatch):
    write(tmp_path / "file").chmod(0)
    write(tmp_path / "folder/inner").parent.chmod(0)
    tmp_path.chmod(0o755)
    monkeypatch.chdir(tmp_path)
    user = os.geteuid()
    os.seteuid(user or NOBODY)  # root can read anything
    try:
        found = {str(path): reason(path) for path in walk([Path()])}
    finally:
        os.seteuid(user)
        (tmp_path / "folder").chmod(0o700)
    assert found == {"file": "Permission denied", "folder": "Permission denied"}


@pytest.mark.parametrize("content", [b"", b"M", b"\x7fELF" * 1000])
def test_what_does_not_begin_with_mz_is_no_pe_at_any_size(tmp_path, content):
    with pytest.raises(NotPE):
        read_sample(write(tmp_path / "file", content), 10)


def test_the_size_limit_is_checked_before_reading(tmp_path):
    path = write(tmp_path / "sparse")
    assert read_sample(path, 2) == b"MZ"
    os.truncate(path, 1 << 40)
    assert "over the size limit of 1,000" in reason(path)


def test_a_descriptor_is_read_whole_and_left_where_it_was(tmp_path):
    with write(tmp_path / "file", b"MZ\0rest").open("rb", buffering=0) as stream:
        stream.read(3)
        assert read_descriptor(stream.fileno(), 100) == b"MZ\0rest"
        assert stream.tell() == 3
    ours, theirs = socket.socketpair()
    with ours, theirs, pytest.raises(UnreadableSample, match="Not a regular file"):
        read_descriptor(ours.fileno(), 100)
