"""Writing one shard. Doing it again, or twice at once, gives the same files."""

import hashlib
import io
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from beam_pipeline import hashing, out_folder, progress, storage, tfrecord
from beam_pipeline.annotations import AnnotatedImage
from beam_pipeline.fetch import fetch_image
from beam_pipeline.index import Entry, Index, read_index, write_index
from beam_pipeline.plan import Reference
from beam_pipeline.problems import RejectedImage
from beam_pipeline.records import Outcome, make_records
from beam_pipeline.spec import Spec
from runtime_loader.manifest import Shard

IMAGES_AT_ONCE = 16


class Earlier(NamedTuple):
    """Where an earlier build put the same example."""

    shard_file: str
    entry: Entry


Task = tuple[Reference, Earlier | None]


def complete_index(path: str, out: str) -> Index | None:
    """The index, if it and its shard are there and whole."""
    try:
        index = read_index(path) if storage.exists(path) else None
    except (ValueError, TypeError):
        return None
    if index and index.shard:
        shard = storage.join(out, index.shard.file)
        return index if storage.exists(shard) and storage.stat(shard).size == index.shard.bytes else None
    return index


def write_shard(tasks: Sequence[Task], label_of: Mapping[str, int], spec: Spec) -> tuple[str, Index, int]:
    """Returns the index's name, the index, and how many images had to be decoded."""
    tasks = sorted(tasks, key=lambda task: (task[0].position, task[0].example.order or (), task[0].fingerprint))
    split, number = tasks[0][0].shard
    name = out_folder.index_name(split, number, hashing.digest([(ref.fingerprint, ref.places) for ref, _ in tasks]))
    if index := complete_index(storage.join(spec.out, name), spec.out):
        progress.advance(spec.progress_file, len(tasks))
        return name, index, 0

    entries, sha256, size, decoded, shard = [], hashlib.sha256(), 0, 0, None
    with storage.PendingFile(spec.out) as pending:
        for (reference, _), (outcome, is_new) in zip(tasks, _outcomes(tasks, label_of, spec), strict=True):
            decoded += is_new
            framed = tfrecord.frame(outcome.record) if outcome.record else b""
            pending.file.write(framed)
            sha256.update(framed)
            entries.append(
                Entry(
                    reference.example.key,
                    reference.fingerprint,
                    size,
                    len(framed),
                    outcome.summary,
                    outcome.problems,
                    reference.places,
                )
            )
            size += len(framed)
            progress.advance(spec.progress_file, 1)
        if size:
            file = out_folder.shard_name(split, number, sha256.hexdigest())
            shard = Shard(file, name, sum(entry.length > 0 for entry in entries), size, sha256.hexdigest())
            pending.publish(storage.join(spec.out, file))
    index = Index(split, shard, entries)
    write_index(storage.join(spec.out, name), index)
    return name, index, decoded


def _outcomes(tasks: Sequence[Task], label_of: Mapping[str, int], spec: Spec) -> Iterator[tuple[Outcome, bool]]:
    """Each task's outcome, and whether it had to be made anew."""

    def fetch(task: Task) -> Outcome | tuple[AnnotatedImage, bytes | RejectedImage]:
        reference, earlier = task
        return (earlier and _copy(earlier, reference, spec.out)) or (reference.example, fetch_image(reference.example))

    paths = (spec.out, getattr(tasks[0][0].example.image, "path", ""))
    fetched = storage.read_ahead(fetch, tasks, remote=not all(map(storage.is_local, paths)))
    while group := list(itertools.islice(fetched, IMAGES_AT_ONCE)):
        made = iter(make_records([one for one in group if not isinstance(one, Outcome)], label_of, spec))
        yield from ((one, False) if isinstance(one, Outcome) else (next(made), True) for one in group)


def _copy(earlier: Earlier, reference: Reference, out: str) -> Outcome | None:
    """The earlier record, unless it has been damaged since, or its problems name lines that have moved."""
    entry, record = earlier.entry, None
    if entry.places != reference.places and any(problem.place for problem in entry.problems):
        return None
    if entry.length:
        framed = storage.read(storage.join(out, earlier.shard_file), entry.offset, entry.length)
        try:
            ((_, record),) = tfrecord.read_records(io.BytesIO(framed))
        except ValueError:
            return None
    return Outcome(record, entry.summary, entry.problems)
