"""Checking a dataset's files against its manifest."""

import hashlib
from collections.abc import Iterator
from functools import partial

from beam_pipeline import out_folder, storage, tfrecord
from runtime_loader import format
from runtime_loader.manifest import Shard


def faults(out: str) -> Iterator[str]:
    """A sentence for each file that is missing or damaged."""
    manifest = out_folder.read_manifest(out)
    shards = [shard for split in manifest.splits.values() for shard in split.shards]
    for name in filter(None, [manifest.anchors, *(shard.index for shard in shards)]):
        if not storage.exists(storage.join(out, name)):
            yield f"{name} is missing."
    if manifest.transform and not storage.list_files(storage.join(out, manifest.transform)):
        yield f"{manifest.transform} is missing."
    found = storage.read_ahead(partial(_fault, out), shards, remote=not storage.is_local(out))
    yield from (f"{shard.file} {fault}." for shard, fault in zip(shards, found, strict=True) if fault)


def _fault(out: str, shard: Shard) -> str | None:
    path = storage.join(out, shard.file)
    if not storage.exists(path):
        return "is missing"
    if (size := storage.stat(path).size) != shard.bytes:
        return f"has {size:,} bytes, not {shard.bytes:,}"
    sha256, records = hashlib.sha256(), 0
    try:
        with storage.open_file(path) as file:
            for _, record in tfrecord.read_records(file):
                sha256.update(tfrecord.frame(record))
                records += format.ENCODED in tfrecord.decode_example(record)
    except tfrecord.DamagedRecord as error:
        return f"is damaged: {error}"
    if records != shard.records:
        return f"holds {records:,} images, not {shard.records:,}"
    return None if sha256.hexdigest() == shard.sha256 else "is not the file that was written: its SHA-256 differs"
