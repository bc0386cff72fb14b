"""Reads anchorbeam datasets with tf.data. Needs only NumPy and TensorFlow."""

import os
from typing import TYPE_CHECKING

from runtime_loader.manifest import DatasetError

if TYPE_CHECKING:
    from runtime_loader.data import Data

__all__ = ["DatasetError", "load"]


def load(path: str | os.PathLike[str]) -> "Data":
    """Opens the dataset in a folder that `anchorbeam build` wrote, on any storage that `tf.io.gfile` reads."""
    # Imported here so that the job's workers can use this package's format without loading TensorFlow.
    from runtime_loader.data import Data

    return Data(os.fspath(path))
