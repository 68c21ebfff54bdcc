"""Files on disk and files in an archive, behind one interface. Nothing is unpacked under its own name."""

import io
import lzma
import shutil
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import IO

from pancreaseg.errors import InputError
from pancreaseg.io.names import get_format_suffix, is_hidden

MAX_ARCHIVE_BYTES = 8 * 2**30
MAX_ARCHIVE_MEMBERS = 100_000
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, zlib.error, lzma.LZMAError, EOFError)
Member = tuple[Path, Callable[[], IO[bytes]]]


@dataclass(frozen=True, slots=True)
class File:
    """A file on disk, or a member of an archive.

    A PACS puts the patient's name and ID in the paths inside its archives. A member's `path` is therefore made of
    sequence numbers, and is safe to display. Its `private_path` must only be compared, sorted or hashed.
    """

    path: Path
    open: Callable[[], IO[bytes]] = field(compare=False, repr=False)
    private_path: Path = field(compare=False, repr=False)


def _open(path: Path) -> IO[bytes]:
    return path.open("rb")


def on_disk(paths: Iterable[Path]) -> list[File]:
    return [File(path, partial(_open, path), path) for path in paths]


def _check_limits(path: Path, size: int, members: int) -> None:
    if size > MAX_ARCHIVE_BYTES or members > MAX_ARCHIVE_MEMBERS:
        limits = f"{MAX_ARCHIVE_BYTES // 2**30} GiB or {MAX_ARCHIVE_MEMBERS:,} files"
        raise InputError(f"{path}: unpacks to over the limit of {limits}; unpack it, or pack one study at a time")


def _member_path(archive: Path, name: str) -> Path:
    return archive.joinpath(*(part for part in name.replace("\\", "/").split("/") if part != ".."))


def _in_zip(archive: zipfile.ZipFile, path: Path) -> list[Member]:
    members = [member for member in archive.infolist() if not member.is_dir()]
    _check_limits(path, sum(member.file_size for member in members), len(members))
    if any(member.flag_bits & 1 for member in members):
        raise InputError(f"{path}: the zip is encrypted; unpack it first")
    return [(_member_path(path, member.filename), partial(archive.open, member)) for member in members]


def _in_tar(path: Path, spool: IO[bytes]) -> list[Member]:
    """A compressed tar can be read only from front to back, so its members are copied to one unnamed file."""

    def open_member(start: int, size: int) -> IO[bytes]:
        with lock:
            spool.seek(start)
            return io.BytesIO(spool.read(size))

    files: list[Member] = []
    lock = threading.Lock()
    with tarfile.open(path, "r|*") as archive:
        for count, member in enumerate(archive, 1):
            _check_limits(path, member.offset_data + member.size, count)
            if member.isfile() and not member.issparse() and (content := archive.extractfile(member)):
                files.append((_member_path(path, member.name), partial(open_member, spool.tell(), member.size)))
                shutil.copyfileobj(content, spool)
    return files


def _anonymize_members(members: Iterable[Member], archive: Path) -> list[File]:
    """Number the visible members and their directories in sorted order. Only a known format's suffix is kept."""
    directories = {archive: archive}
    files: list[File] = []
    for private_path, open_member in sorted(members, key=lambda member: member[0]):
        if not is_hidden(private_path):
            directory = directories.setdefault(private_path.parent, archive / f"directory{len(directories)}")
            name = f"member{len(files) + 1}{get_format_suffix(private_path)}"
            files.append(File(directory / name, open_member, private_path))
    return files


@contextmanager
def in_archive(path: Path) -> Iterator[list[File]]:
    """Open a zip or a tar, and yield its members that are not hidden.

    Raises:
        InputError: if it cannot be read. The libraries' own messages quote member paths, so they are left out.
    """
    try:
        with zipfile.ZipFile(path) if path.suffix.lower() == ".zip" else tempfile.TemporaryFile() as opened:
            members = _in_zip(opened, path) if isinstance(opened, zipfile.ZipFile) else _in_tar(path, opened)
            yield _anonymize_members(members, path)
    except (*DAMAGE, NotImplementedError) as error:
        cause = "unsupported compression" if isinstance(error, NotImplementedError) else "truncated or damaged"
        raise InputError(f"{path}: the archive cannot be read ({cause}); copy it again, or unpack it") from None
