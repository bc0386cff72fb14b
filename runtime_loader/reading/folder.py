"""A dataset's folder. Every failure to read it is a DatasetError that names the file."""

import hashlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, TypeVar

from runtime_loader.files.ahead import ahead_by
from runtime_loader.files.bucket import Bucket
from runtime_loader.files.local_disk import LocalDisk
from runtime_loader.files.store import Store
from runtime_loader.files.stores import store_of
from runtime_loader.format import tfrecord
from runtime_loader.format.manifest import MANIFEST_FILE, DatasetError, Manifest, Shard, no_dataset

if TYPE_CHECKING:
    from runtime_loader.files.cache import Cache

PREVIOUS_FOLDER = "previous"  # An update keeps the files that it replaces here, for the readers that are running.
FILES_AT_ONCE = 32
CHUNK_BYTES = 4 << 20
CHUNKS_AHEAD = 2
_WRONG_HASH = "its hash is not the one in the manifest"

Result = TypeVar("Result")


class MissingFile(DatasetError):
    """A file is neither in the dataset's folder nor among those that an update has kept."""


class Folder:
    """Reads the files of one dataset. It can be pickled, and used from several threads."""

    def __init__(self, path: str, store: Store | None = None) -> None:
        """The job gives its own `store`, which follows Beam's options."""
        self.path = path.rstrip("/")
        self._store = store or store_of(self.path)
        self._cache: Cache | None = None
        self._moved: set[str] = set()  # These were last found among the previous files, and each look is a request.

    @property
    def is_streamed(self) -> bool:
        """Whether a read can take long, so that records should be asked for ahead, through `read_groups`."""
        return self._cache is not None or isinstance(self._store, Bucket)

    def use_cache(self, folder: str, limit: float | None, shards: Sequence[Shard]) -> None:
        from runtime_loader.files.cache import Cache  # Windows lacks the locks that it imports.

        self._cache = Cache(folder, limit, shards)

    def manifest(self) -> Manifest:
        path = f"{self.path}/{MANIFEST_FILE}"
        try:
            return Manifest.from_json(_explained(self._store.read, path, "The file"), path)
        except (FileNotFoundError, NotADirectoryError):
            raise no_dataset(self.path) from None

    def read(self, name: str) -> bytes:
        """Returns the content of a file that the manifest names."""
        return self._at_either_path(name, self._store.read, "The file")

    def paths(self, name: str) -> tuple[str, str]:
        """Returns the two paths at which a file can be, the usual one first."""
        return f"{self.path}/{name}", f"{self.path}/{PREVIOUS_FOLDER}/{name}"

    def locate(self, shard: Shard) -> str:
        """Returns the shard's present path. Raises DatasetError if the shard is missing or has the wrong size."""
        path, size = self._at_either_path(shard.file, lambda path: (path, self._store.stat(path).size), "The shard")
        if size != shard.bytes:
            raise DatasetError(f"The shard {path} has {size} bytes, not {shard.bytes}. Building again restores it.")
        return path

    def check(self, shards: Sequence[Shard]) -> None:
        """Raises DatasetError for a missing or truncated shard now, and not hours into an epoch."""
        with ThreadPoolExecutor(FILES_AT_ONCE) as pool:
            list(pool.map(self.locate, [shard for shard in shards if not (self._cache and self._cache.find(shard))]))

    def run(self, shard: Shard, offset: int, lengths: Sequence[int]) -> list[bytes]:
        """Returns neighbouring records with checked checksums. `offset` and each frame's length are in bytes."""
        if self._cache and (copy := self._cache.keep(shard, self._download)):
            try:
                return self._unframed(shard, LocalDisk().read(copy, offset, sum(lengths)), offset, lengths)
            except (OSError, DatasetError):
                self._cache.discard(shard)
        return self._unframed(shard, self._range(shard, offset, sum(lengths)), offset, lengths)

    def records(self, shard: Shard) -> Iterator[bytes]:
        """Returns all of a shard's records. Its hash is checked first, which needs no library for CRC-32C."""
        content = self._at_either_path(shard.file, self._store.read, "The shard")
        if hashlib.sha256(content).hexdigest() != shard.sha256:
            raise self.damaged(shard, _WRONG_HASH)
        return tfrecord.split(content)

    def damaged(self, shard: Shard, reason: str) -> DatasetError:
        return DatasetError(
            f"The shard {self.path}/{shard.file} is damaged: {reason}. Run `anchorbeam verify` on its folder."
        )

    def _range(self, shard: Shard, offset: int, length: int) -> bytes:
        return self._at_either_path(shard.file, lambda path: self._store.read(path, offset, length), "The shard")

    def _unframed(self, shard: Shard, content: bytes, offset: int, lengths: Sequence[int]) -> list[bytes]:
        records = []
        for start, length in zip(itertools.accumulate(lengths, initial=0), lengths, strict=False):
            try:
                records.append(tfrecord.unframe(content[start : start + length]))
            except tfrecord.DamagedRecord as error:
                raise self.damaged(shard, f"the record at byte {offset + start} fails its checksum") from error
        return records

    def _download(self, shard: Shard) -> Iterator[bytes]:
        """Yields the whole shard in chunks. After the last one, it raises an error if the hash is wrong."""
        digest = hashlib.sha256()
        with ThreadPoolExecutor(CHUNKS_AHEAD + 1, "anchorbeam") as pool:
            offsets = range(0, shard.bytes, CHUNK_BYTES)
            requests = (pool.submit(self._range, shard, at, min(CHUNK_BYTES, shard.bytes - at)) for at in offsets)
            for request in ahead_by(requests, CHUNKS_AHEAD):
                digest.update(request.result())
                yield request.result()
        if digest.hexdigest() != shard.sha256:
            raise self.damaged(shard, _WRONG_HASH)

    def _at_either_path(self, name: str, action: Callable[[str], Result], noun: str) -> Result:
        """Returns `action(path)` for the file in the dataset's folder or, if an update moved it, in `previous/`."""
        present, previous = self.paths(name)
        first, second = (previous, present) if name in self._moved else (present, previous)
        refusal = None
        # The first path is tried again, because a later update can move the file back between the two looks.
        for path in (first, second, first):
            try:
                result = _explained(action, path, noun)
            except (FileNotFoundError, NotADirectoryError):
                continue
            except DatasetError as error:
                # S3 also refuses a missing file, to a user who may not list the bucket.
                if not isinstance(error.__cause__, PermissionError):
                    raise
                refusal = refusal or error
                continue
            if path != first:
                (self._moved.add if path == previous else self._moved.discard)(name)
            return result
        if refusal:
            raise refusal
        raise MissingFile(
            f"{noun} {present} is missing. If the dataset was updated, load it again. "
            "Otherwise, building again restores it."
        )


def _explained(action: Callable[[str], Result], path: str, noun: str) -> Result:
    """Returns `action(path)`. Any storage error but a missing file becomes a DatasetError."""
    try:
        return action(path)
    except (FileNotFoundError, NotADirectoryError):
        raise
    except OSError as error:
        reason = str(error).removeprefix(f"{path}: ")
        raise DatasetError(f"{noun} {path} cannot be read: {reason}") from error
