"""A user's own matcher, named in the recipe as module:function."""

import pkgutil
from collections.abc import Callable

import numpy as np

from beam_pipeline.problems import BuildError
from beam_pipeline.recipe import Matching
from beam_pipeline.targets.lattice import Lattices
from beam_pipeline.targets.matches import Matches


def find(name: str) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
    try:
        function = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise BuildError(
            f"matching.method {name} cannot be imported ({error}). Put its module on PYTHONPATH."
        ) from error
    if not callable(function):
        raise BuildError(f"matching.method {name} is not a function. Name one that takes anchors and boxes.")
    return function


def match(lattices: Lattices, boxes: np.ndarray, views: np.ndarray, rules: Matching) -> Matches:
    function, count = find(rules.method), lattices.anchors.count
    by_view = []
    for view in np.unique(views):
        own = np.flatnonzero(views == view)
        chosen = np.asarray(function(lattices.table, boxes[own]))
        if chosen.shape != (count,) or chosen.dtype.kind not in "iu" or chosen.min() < -2 or chosen.max() >= len(own):
            raise BuildError(
                f"matching.method {rules.method} must return {count} integers, one an anchor: "
                "a box's index, -1 for background or -2 for ignored."
            )
        positive = np.flatnonzero(chosen >= 0)
        by_view.append((view * count + positive, own[chosen[positive]], view * count + np.flatnonzero(chosen == -2)))
    return Matches(*map(np.concatenate, zip(*by_view, strict=True)))
