"""From a source's items to the plan, and to each shard's references."""

import functools
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_pipeline import out_folder
from beam_pipeline.annotations import SourceItem
from beam_pipeline.census import Census, is_wanted
from beam_pipeline.plan import make_plan
from beam_pipeline.problems import BuildError
from beam_pipeline.shard_writer import Earlier, complete_index
from beam_pipeline.spec import Spec

# Shuffled values are pickled here, so that a runner moves bytes and never rebuilds the objects on the way.
Keyed = tuple[str, bytes]
_NEW, _EARLIER = b"n", b"e"


class PlanShards(beam.PTransform):
    """Returns the plan, and for each shard its key and its pickled tasks."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec = spec

    def expand(self, items: Any) -> Any:
        plan = items | "Census" >> beam.CombineGlobally(_TakeCensus(self._spec)) | "Plan" >> beam.Map(_plan, self._spec)
        references = items | "Refer" >> beam.FlatMap(_refer, beam.pvalue.AsSingleton(plan), self._spec)
        earlier = (
            plan
            | "ListIndexes" >> beam.FlatMap(lambda _, out: out_folder.index_paths(out), self._spec.out)
            | "SpreadIndexes" >> beam.Reshuffle()
            | "ReadIndexes" >> beam.FlatMap(_earlier_records, self._spec.out)
        )
        shards = (
            (references, earlier)
            | beam.Flatten()
            | "ByFingerprint" >> beam.GroupByKey()
            | "FindEarlier" >> beam.FlatMap(_pair_with_earlier)
            | "ByShard" >> beam.GroupByKey()
        )
        return plan, shards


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


def _refer(item: Any, plan: Any, spec: Any) -> Iterator[Keyed]:
    if not plan.refusal and is_wanted(item, spec):
        reference = plan.refer(item, spec)
        split, number = reference.shard
        yield reference.fingerprint, _NEW + pickle.dumps((f"{split}-{number}", pickle.dumps(reference)))


def _earlier_records(path: Any, out: Any) -> Iterator[Keyed]:
    if index := complete_index(path, out):
        for entry in index.entries:
            yield entry.fingerprint, _EARLIER + pickle.dumps(Earlier(index.shard.file if index.shard else "", entry))


def _pair_with_earlier(same_fingerprint: tuple[str, Iterable[bytes]]) -> Iterator[Keyed]:
    values = list(same_fingerprint[1])
    earlier = next((value[1:] for value in values if value.startswith(_EARLIER)), pickle.dumps(None))
    for value in values:
        if value.startswith(_NEW):
            shard, reference = pickle.loads(value[1:])
            yield shard, reference + earlier  # two pickles, end to end
