"""From a source's items to the plan, and to each shard's references."""

import functools
import io
import pickle
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_pipeline.annotations import SourceItem
from beam_pipeline.census import Census, is_wanted
from beam_pipeline.plan import make_plan
from beam_pipeline.problems import BuildError
from beam_pipeline.shard_writer import Earlier, Task, complete_index
from beam_pipeline.spec import Spec

# Shuffled values are pickled here, so that a runner moves bytes and never rebuilds the objects on the way.
# Examples are compressed too, since the local runner holds several copies of a shuffle in memory.
Keyed = tuple[str, bytes]
_NEW, _EARLIER = b"n", b"e"
_NO_EARLIER = pickle.dumps(None)


class PlanShards(beam.PTransform):
    """Returns the plan, and for each shard its key and its pickled tasks."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec = spec

    def expand(self, items: Any) -> Any:
        plan = items | "Census" >> beam.CombineGlobally(_TakeCensus(self._spec)) | "Plan" >> beam.Map(_plan, self._spec)
        refer = beam.FlatMap(_refer, beam.pvalue.AsSingleton(plan), self._spec)
        references = (
            items
            | "Pack" >> beam.FlatMap(_pack_wanted, self._spec)
            | "Refer" >> refer.with_outputs("to_look_up", main="new")
        )
        earlier = (
            plan
            | "ListIndexes" >> beam.FlatMap(lambda plan: plan.earlier_indexes)
            | "SpreadIndexes" >> beam.Reshuffle()
            | "ReadIndexes" >> beam.FlatMap(_earlier_records, self._spec.out)
        )
        looked_up = (
            (references.to_look_up | "KeyByFingerprint" >> beam.Map(_as_keyed), earlier)
            | "NewAndEarlier" >> beam.Flatten()
            | "ByFingerprint" >> beam.GroupByKey()
            | "FindEarlier" >> beam.FlatMap(_pair_with_earlier)
        )
        new = references.new | "KeyByShard" >> beam.Map(_as_keyed)
        return plan, (new, looked_up) | "Tasks" >> beam.Flatten() | "ByShard" >> beam.GroupByKey()


def unpack_task(packed: bytes) -> Task:
    both = io.BytesIO(packed)
    return _unpack(pickle.load(both)), pickle.load(both)


class _TakeCensus(beam.CombineFn):
    def __init__(self, spec: Spec) -> None:
        self._spec = spec

    def create_accumulator(self) -> Any:
        return Census()

    def add_input(self, census: Any, item: Any) -> Any:
        if not isinstance(item, SourceItem):
            raise BuildError(f"WriteDataset takes AnnotatedImages, not {type(item).__name__}.")
        return census.add(item, self._spec)

    def merge_accumulators(self, censuses: Iterable[Any]) -> Any:
        return functools.reduce(Census.merge, censuses)

    def extract_output(self, census: Any) -> Any:
        return census


def _plan(census: Any, spec: Any) -> Any:
    return make_plan(census, spec)


def _pack(value: Any) -> bytes:
    return zlib.compress(pickle.dumps(value), 1)


def _unpack(packed: bytes) -> Any:
    return pickle.loads(zlib.decompress(packed))


def _pack_wanted(item: Any, spec: Any) -> Iterator[bytes]:
    """Every example waits for the plan."""
    if is_wanted(item, spec):
        yield _pack(item)


def _refer(example: bytes, plan: Any, spec: Any) -> Iterator[Any]:
    """Only an update pays for the shuffle that finds earlier records."""
    if not plan.refusal:
        reference = plan.refer(_unpack(example), spec)
        split, number = reference.shard
        shard, pickled = f"{split}-{number}", pickle.dumps(_pack(reference))
        if plan.earlier_indexes:
            yield beam.pvalue.TaggedOutput("to_look_up", (reference.fingerprint, _NEW + pickle.dumps((shard, pickled))))
        else:
            yield shard, pickled + _NO_EARLIER


def _as_keyed(pair: Any) -> Keyed:
    """Gives flattened inputs one coder, which Spark needs."""
    return pair


def _earlier_records(path: Any, out: Any) -> Iterator[Keyed]:
    if index := complete_index(path, out):
        for entry in index.entries:
            yield entry.fingerprint, _EARLIER + pickle.dumps(Earlier(index.shard.file if index.shard else "", entry))


def _pair_with_earlier(same_fingerprint: tuple[str, Iterable[bytes]]) -> Iterator[Keyed]:
    values = list(same_fingerprint[1])
    earlier = next((value[1:] for value in values if value.startswith(_EARLIER)), _NO_EARLIER)
    for value in values:
        if value.startswith(_NEW):
            shard, reference = pickle.loads(value[1:])
            yield shard, reference + earlier  # two pickles, end to end
