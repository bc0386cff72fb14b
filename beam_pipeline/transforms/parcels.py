"""Shuffling small values in compressed parcels.

A runner pays for each element that it moves, and the local one holds several copies of a shuffle in memory.
"""

import pickle
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

import zstandard

Parcel = tuple[str, bytes]  # a key, and the packed values that share it


def pack(values: list[Any]) -> bytes:
    return zstandard.compress(pickle.dumps(values), level=1)


def unpack(packed: Iterable[bytes]) -> Iterator[Any]:
    for one in packed:
        yield from pickle.loads(zstandard.decompress(one))


def by_key(pairs: Iterable[tuple[str, Any]]) -> Iterator[Parcel]:
    groups = defaultdict(list)
    for key, value in pairs:
        groups[key].append(value)
    return ((key, pack(values)) for key, values in groups.items())


def by_digest(values: Iterable[tuple[Any, ...]], buckets: int) -> Iterator[Parcel]:
    """For values that start with a digest in hex. Equal digests get the same key."""
    return by_key((str(int(value[0], 16) % buckets), value) for value in values)


def typed(parcel: Any) -> Parcel:
    """A step that tells the runner a parcel's coder. Spark needs flattened inputs to share one."""
    return parcel
