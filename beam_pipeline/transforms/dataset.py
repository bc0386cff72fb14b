"""The whole job as one PTransform."""

import os
import tempfile
import uuid
from typing import Any

import apache_beam as beam

from beam_pipeline import out_folder, storage
from beam_pipeline.recipe import Recipe
from beam_pipeline.recipes import load_recipe
from beam_pipeline.settings import Settings
from beam_pipeline.spec import Spec
from beam_pipeline.transforms.finish import Finish
from beam_pipeline.transforms.write_shards import WriteShards

TENSORFLOW_SCHEMES = ("gs://", "hdfs://")


class WriteDataset(beam.PTransform):
    """Writes and publishes a dataset from a PCollection of AnnotatedImages. Returns one element, `out`.

    Args:
        out: The dataset's folder.
        recipe: A built-in name, a YAML file, or what `load_recipe` returns.
        settings: split, shards, seed, limit, max_rejected, strict and overwrite, as for `anchorbeam build`.
    """

    def __init__(
        self, out: str | os.PathLike[str], recipe: str | os.PathLike[str] | Recipe = "retinanet", **settings: Any
    ) -> None:
        super().__init__()
        self._spec = Spec.of(storage.absolute(out), load_recipe(recipe), Settings(**settings))

    def expand(self, images: Any) -> Any:
        return images | WriteShards(self._spec) | Finish(self._spec.recipe, _scratch_folder(self._spec.out))


def _scratch_folder(out: str) -> str:
    """tensorflow-transform writes through TensorFlow's own file systems, which lack S3."""
    name = f"transform-{uuid.uuid4().hex}"
    if storage.is_local(out) or out.startswith(TENSORFLOW_SCHEMES):
        return storage.join(out, out_folder.WORK_FOLDER, name)
    return os.path.join(tempfile.gettempdir(), f"anchorbeam-{name}")
