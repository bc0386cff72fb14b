"""--limit and --split. Both go by a hash of each image's key, and pass everything else on."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import apache_beam as beam

from beam_pipeline import hashing, splitting
from beam_pipeline.annotations import AnnotatedImage

FEW_PHOTOS = 4096  # above this, chance alone leaves no split empty


def _keys(items: Any) -> Any:
    return items | "Keys" >> beam.FlatMap(lambda item: [item.key] if isinstance(item, AnnotatedImage) else [])


class Limit(beam.PTransform):
    def __init__(self, images: int) -> None:
        super().__init__()
        self._images = images

    def expand(self, items: Any) -> Any:
        lowest = _keys(items) | beam.Map(_limit_hash) | beam.combiners.Top.Smallest(self._images)
        highest = lowest | "Highest" >> beam.Map(lambda hashes: max(hashes, default=0))
        return items | "Keep" >> beam.FlatMap(_within_limit, beam.pvalue.AsSingleton(highest))


def _limit_hash(key: Any) -> Any:
    return hashing.number("limit", key)


def _within_limit(item: Any, highest: Any) -> Iterator[Any]:
    if not isinstance(item, AnnotatedImage) or _limit_hash(item.key) <= highest:
        yield item


class Resplit(beam.PTransform):
    def __init__(self, shares: Mapping[str, float]) -> None:
        super().__init__()
        self._shares = dict(sorted(shares.items()))

    def expand(self, items: Any) -> Any:
        hashes = (
            _keys(items) | beam.Map(lambda key: {splitting.photo_hash(key)}) | beam.CombineGlobally(_union_while_few)
        )
        cuts = hashes | "Boundaries" >> beam.Map(_boundaries, self._shares)
        return items | "Assign" >> beam.Map(_with_split, list(self._shares), beam.pvalue.AsSingleton(cuts))


def _union_while_few(sets: Iterable[Any]) -> Any:
    union: set[int] = set()
    for hashes in sets:
        if len(union) <= FEW_PHOTOS:
            union |= hashes
    return union


def _boundaries(hashes: Any, shares: Any) -> Any:
    return splitting.boundaries(shares, sorted(hashes) if len(hashes) <= FEW_PHOTOS else None)


def _with_split(item: Any, names: Any, cuts: Any) -> Any:
    return replace(item, split=splitting.split_of(item.key, names, cuts)) if isinstance(item, AnnotatedImage) else item
