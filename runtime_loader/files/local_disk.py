"""Files on this machine's disks."""

import contextlib
import os
import stat
import sys
from typing import BinaryIO, NamedTuple

from runtime_loader.files.file import File
from runtime_loader.files.retrying import retried
from runtime_loader.files.store import Store

WRITE_BYTES = 1 << 20  # The kernel takes about a quarter less time than for one record at a time.


def as_text(name: str) -> str:
    """Returns a file name or an argument from the system as UTF-8 text. The C locale leaves its accents undecoded."""
    return name if name.isascii() else name.encode(errors="surrogateescape").decode(errors="surrogateescape")


def for_system(path: str) -> str:
    """Returns the path in the form that `open` takes. It undoes `as_text`."""
    return os.fsdecode(path.encode(errors="surrogateescape")) if sys.getfilesystemencoding() == "ascii" else path


class Entries(NamedTuple):
    """Some entries of one folder, with all that lies below them."""

    folder: str
    prefix: str = ""  # The folder's name within the listing.
    ancestors: frozenset[str] = frozenset()  # The real paths of the folders above, to notice a loop of links.
    names: list[str] | None = None  # None for all of them.


class LocalDisk(Store):
    """No file stays open. So the store can be pickled or forked, and a deleted file is noticed at the next read."""

    def exists(self, path: str) -> bool:
        return os.path.exists(for_system(path))

    @retried
    def stat(self, path: str) -> File:
        status = os.stat(for_system(path))
        return _file(as_text(os.path.basename(path)), path, status)

    def list_files(self, folder: str) -> list[File]:
        return walk(Entries(folder), sys.maxsize)[0]

    @retried
    def open(self, path: str, buffer_bytes: int, offset: int = 0) -> BinaryIO:
        file = open(for_system(path), "rb")  # noqa: SIM115
        if offset:
            file.seek(offset)
        return file

    @retried
    def read(self, path: str, offset: int = 0, length: int = -1) -> bytes:
        with open(for_system(path), "rb") as file:
            if offset:
                file.seek(offset)
            return file.read(length)

    def create(self, temporary_path: str) -> BinaryIO:
        os.makedirs(os.path.dirname(for_system(temporary_path)) or ".", exist_ok=True)
        return open(for_system(temporary_path), "wb", WRITE_BYTES)

    def publish(self, file: BinaryIO, temporary_path: str, path: str) -> None:
        file.close()
        os.replace(for_system(temporary_path), for_system(path))

    def move(self, source: str, destination: str) -> None:
        os.makedirs(os.path.dirname(for_system(destination)), exist_ok=True)
        os.replace(for_system(source), for_system(destination))

    def delete(self, paths: list[str]) -> None:
        for path in paths:
            with contextlib.suppress(FileNotFoundError):
                os.remove(for_system(path))


def _file(name: str, path: str, status: os.stat_result) -> File:
    return File(name, path, status.st_size, status.st_mtime, "", status.st_ctime_ns)


@retried
def walk(start: Entries, enough: int) -> tuple[list[File], list[Entries]]:
    """Returns about `enough` of the files below `start`, and the entries that hold the rest.

    Follows linked folders, because datasets often link to their images. An unreadable folder is an error.
    """
    files: list[File] = []
    waiting = [start._replace(folder=for_system(start.folder))]
    while waiting and len(files) < enough:
        folder, prefix, ancestors, names = waiting.pop()
        if names is None:
            if not os.path.isdir(folder):
                continue
            if (real := os.path.realpath(folder)) in ancestors:
                files.append(File(prefix.rstrip("/"), as_text(folder), 0, None))
                continue
            # Listing names is cheap. Asking for each size and time is not, so that work is divided.
            all_names, ancestors = os.listdir(folder), ancestors | {real}
            starts = range(0, len(all_names), enough)
            waiting += [Entries(folder, prefix, ancestors, all_names[start : start + enough]) for start in starts]
            continue
        with_slash = os.path.join(folder, "")
        for entry in names:
            path, name = with_slash + entry, as_text(entry)
            try:
                status = os.stat(path)
            except OSError as error:
                if os.path.islink(path):  # Its target is missing, or is itself.
                    files.append(File(prefix + name, as_text(path), 0, None))
                elif not isinstance(error, FileNotFoundError):  # Another worker may have renamed it by now.
                    raise
                continue
            if stat.S_ISDIR(status.st_mode):
                waiting.append(Entries(path, f"{prefix}{name}/", ancestors))
            elif stat.S_ISREG(status.st_mode):
                files.append(_file(prefix + name, as_text(path), status))
    return files, waiting
