from types import SimpleNamespace

import numpy as np
import pytest
from PIL import Image

from tests import datasets


@pytest.fixture(scope="session")
def rectangles(tmp_path_factory):
    """Three small training pictures and three for validation: wide, tall and square."""
    folder = tmp_path_factory.mktemp("rectangles")
    return SimpleNamespace(folder=folder, truth=datasets.write_rectangles(folder, {"train": 3, "val": 3}))


@pytest.fixture(scope="session")
def built_in(rectangles, tmp_path_factory):
    """A built-in recipe on the rectangles, built once, and without what is random at each read."""
    from tests.recipes.reading import built

    opened = {}

    def of(recipe):
        if recipe not in opened:
            fixed = {"reader.colour": None, "reader.sample": None}
            opened[recipe] = built(rectangles.folder, tmp_path_factory.mktemp(recipe), recipe, fixed)
        return opened[recipe]

    return of


@pytest.fixture(scope="session")
def awkward_boxes(tmp_path_factory):
    """No boxes; tiny boxes and duplicates; boxes that tie between cells, or fill the picture; a crowd of boxes."""
    folder, random = tmp_path_factory.mktemp("awkward"), np.random.default_rng(0)
    corners = random.integers(0, 200, (40, 2))
    by_image = [
        [],
        [(5, 5, 6, 6), (100, 100, 102, 101), (50, 60, 150, 120), (50, 60, 150, 120), (0, 200, 320, 201)],
        [(0, 0, 320, 320), (16, 16, 32, 32), (64, 64, 96, 128), (300, 300, 320, 320), (128, 128, 192, 192)],
        np.hstack([corners, corners + random.integers(2, 120, (40, 2))]).tolist(),
    ]
    for number, boxes in enumerate(by_image):
        Image.new("RGB", (320, 320)).save(folder / f"{number}.png")
        datasets.write_labels(folder / f"{number}.png", [("abc"[row % 3], *box) for row, box in enumerate(boxes)])
    return folder
