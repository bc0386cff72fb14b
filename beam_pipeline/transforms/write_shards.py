"""From a source's items to written shards and a draft of the manifest."""

import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_pipeline.draft import Tally, write_draft
from beam_pipeline.problems import LEAK, Action, Problem
from beam_pipeline.shard_writer import write_shard
from beam_pipeline.spec import Spec
from beam_pipeline.transforms.plan_shards import PlanShards, unpack_task
from beam_pipeline.transforms.select import Limit, Resplit


class WriteShards(beam.PTransform):
    """Returns one element, the output folder, once the draft lies in it."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec = spec

    def expand(self, items: Any) -> Any:
        settings = self._spec.settings
        if settings.limit:
            items |= Limit(self._spec)
        if settings.split:
            items |= Resplit(self._spec)
        plan, shards = items | PlanShards(self._spec)
        write = beam.FlatMap(_write, beam.pvalue.AsSingleton(plan), self._spec)
        written = shards | "WriteShard" >> write.with_outputs("images", main="tallies")
        leaks = (
            written.images
            | "KeyByImage" >> beam.Map(_keyed_by_image)
            | "ByImage" >> beam.GroupByKey()
            | "FindLeaks" >> beam.FlatMap(_leaks)
        )
        from_source = items | "SourceProblems" >> beam.Filter(lambda item: isinstance(item, Problem))
        sides = (beam.pvalue.AsIter(side) for side in (written.tallies, from_source, leaks))
        return plan | "Draft" >> beam.Map(_draft, *sides, self._spec)


def _write(shard: tuple[str, Iterable[bytes]], plan: Any, spec: Any) -> Iterator[Any]:
    tasks = list(map(unpack_task, shard[1]))
    name, index, decoded = write_shard(tasks, plan.vocabulary.label_of, spec)
    yield Tally.of(tasks[0][0].shard[1], name, index, decoded)
    if len(plan.splits) > 1:
        for entry in index.entries:
            if entry.summary:
                copy = pickle.dumps((index.split, entry.key))  # Beam's own coder takes no name that is not UTF-8
                yield beam.pvalue.TaggedOutput("images", (entry.summary["image_hash"], copy))


def _keyed_by_image(image: Any) -> tuple[str, bytes]:
    return image


def _leaks(same_bytes: tuple[str, Iterable[bytes]]) -> Iterator[Any]:
    (first_split, first_key), *others = sorted(
        map(pickle.loads, same_bytes[1]), key=lambda copy: (copy[0] != "train", copy)
    )
    for split, key in others:
        if split != first_split:
            yield Problem(
                key, "", LEAK, f"it is in {split}, and {first_key} in {first_split} has the same bytes", Action.KEPT
            )


def _draft(plan: Any, tallies: Any, from_source: Any, leaks: Any, spec: Any) -> Any:
    write_draft(plan, tallies, [*from_source, *leaks], spec)
    return spec.out
