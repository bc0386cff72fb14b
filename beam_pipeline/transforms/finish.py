"""From a drafted dataset to a published one."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_pipeline import out_folder, storage
from beam_pipeline.index import read_index
from beam_pipeline.publish import clean_up, publish
from beam_pipeline.recipe import Recipe


class Finish(beam.PTransform):
    """Takes the output folder as its one element, and returns it once the manifest is written."""

    def __init__(self, recipe: Recipe, scratch: str) -> None:
        super().__init__()
        self._recipe = recipe
        self._scratch = scratch

    def expand(self, out: Any) -> Any:
        manifest = out | "ReadDraft" >> beam.Map(_read_draft)
        indexes = (
            out | "ListIndexes" >> beam.FlatMap(_index_paths) | beam.Reshuffle() | "ReadIndexes" >> beam.Map(_read)
        )
        figures = manifest | "Figures" >> beam.Map(lambda _: {})
        if self._recipe.statistics:
            from beam_pipeline.transforms.analyse import Analyse

            analysis = (indexes, manifest) | Analyse(self._recipe.reader, self._scratch)
        else:
            analysis = manifest | "NoAnalysis" >> beam.Map(lambda _: ({}, None))
        published = out | "Publish" >> beam.Map(_publish, *map(beam.pvalue.AsSingleton, (figures, analysis)))
        return published | "Checkpoint" >> beam.Reshuffle() | "CleanUp" >> beam.Map(_clean_up)


def _read_draft(out: Any) -> Any:
    return out_folder.read_manifest(out, out_folder.DRAFT_FILE)


def _index_paths(out: Any) -> Iterator[Any]:
    for split in _read_draft(out).splits.values():
        yield from (storage.join(out, shard.index) for shard in split.shards)


def _read(path: Any) -> Any:
    return read_index(path)


def _publish(out: Any, figures: Any, analysis: Any) -> Any:
    publish(out, figures, *analysis)
    return out


def _clean_up(out: Any) -> Any:
    clean_up(out)
    return out
