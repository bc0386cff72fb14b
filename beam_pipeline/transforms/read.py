"""Reading a source's labels."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import apache_beam as beam

from beam_pipeline import storage
from beam_pipeline.annotations import AnnotatedImage
from beam_pipeline.sources import Found, Source, detect


class ReadAnnotatedImages(beam.PTransform):
    """A dataset in any known format, as AnnotatedImages, among the ClassLists and Problems that WriteDataset takes too.

    Args:
        source: A folder, a label or record file, or a glob of images.
        format: Overrules detection.
        images: The folder of images, where it is not under `source`.
        task: The recipe's: detection, classification or unlabelled.
        spool: Where compressed TFRecords are unpacked. On a cluster, all workers must reach it.
    """

    def __init__(
        self,
        source: str | os.PathLike[str],
        *,
        format: str | None = None,
        images: str | os.PathLike[str] | None = None,
        task: str = "detection",
        spool: str | os.PathLike[str] | None = None,
    ) -> None:
        super().__init__()
        spool = storage.absolute(spool or os.path.join(tempfile.gettempdir(), "anchorbeam-spool"))
        self._source = Source(
            storage.absolute(source), spool, format, storage.absolute(images) if images else None, task
        )

    def expand(self, begin: Any) -> Any:
        return begin | ReadSource(self._source)


class ReadSource(beam.PTransform):
    """Lists the source on a worker, unless the launcher has `found` it already."""

    def __init__(self, source: Source, found: Found | None = None) -> None:
        super().__init__()
        self._source = source
        self._found = found

    def expand(self, begin: Any) -> Any:
        if self._found:
            parts = begin | "Parts" >> beam.Create(list(enumerate(self._found.parts))).with_output_types(Any)
        else:
            source = begin | "Source" >> beam.Create([self._source]).with_output_types(Any)
            parts = source | "Detect" >> beam.FlatMap(_numbered_parts) | "Spread" >> beam.Reshuffle()
        return parts | "ReadLabels" >> beam.FlatMap(_read_part)


def _numbered_parts(source: Any) -> Iterator[Any]:
    yield from enumerate(detect.find(source).parts)


def _read_part(numbered_part: Any) -> Iterator[Any]:
    number, part = numbered_part
    for rank, item in enumerate(part()):
        yield replace(item, order=(number, rank)) if isinstance(item, AnnotatedImage) else item
