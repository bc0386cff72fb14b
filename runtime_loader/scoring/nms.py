"""Greedy non-maximum suppression (NMS) of upright or oriented boxes.

Both functions take D boxes with the best first, and their [D] classes. They return the indices of at most `limit`
boxes, of which no two of one class have an IoU above `max_iou`.
"""

from collections.abc import Iterator

import numpy as np

from runtime_loader.format import oriented, polygons
from runtime_loader.matching import overlap
from runtime_loader.scoring import neighbours

FEW_BOXES = 64  # Up to this, all pairs are compared.


def upright(boxes: np.ndarray, classes: np.ndarray, max_iou: float, limit: int) -> np.ndarray:
    """Takes [D, 4] boxes as x1, y1, x2, y2. Each kept box meets all the others, which is fastest for a few hundred."""
    areas, remaining = overlap.area(boxes), np.ones(len(boxes), bool)
    kept: list[int] = []
    while len(kept) < limit and remaining.any():
        best = int(remaining.argmax())
        kept.append(best)
        remaining[best] = False
        same_class = np.flatnonzero(remaining & (classes == classes[best]))
        shared = overlap.intersection(boxes[same_class], boxes[best])
        remaining[same_class] = shared <= max_iou * np.maximum(areas[same_class] + areas[best] - shared, shared)
    return np.array(kept, np.intp)


def rotated(corners: np.ndarray, classes: np.ndarray, max_iou: float, limit: int) -> np.ndarray:
    """Takes [D, 4, 2] corners. A box meets only its neighbours, because a crowded tile keeps thousands."""
    extents, is_removed = oriented.upright_boxes(corners), np.zeros(len(corners), bool)

    def overlapping(better: np.ndarray, worse: np.ndarray) -> Iterator[tuple[int, int]]:
        """Yields the index of the better box and of the worse one, for each pair that overlaps too much."""
        for rows, columns in neighbours.blocks(extents[better], extents[worse]):
            first, second = better[rows], worse[columns[~is_removed[worse[columns]]]]
            rivals = (first[:, None] < second) & (classes[first, None] == classes[second])
            row, column = np.nonzero(rivals & neighbours.touches(extents[first], extents[second]))
            too_close = polygons.ious(corners[first[row]], corners[second[column]]) > max_iou
            yield from zip(first[row[too_close]].tolist(), second[column[too_close]].tolist(), strict=True)

    def keep(indices: np.ndarray, room: int) -> np.ndarray:
        """Settles the better half first, so that a box of the other half meets only those that were kept."""
        if len(indices) <= FEW_BOXES:
            for better, worse in sorted(overlapping(indices, indices)):
                is_removed[worse] |= not is_removed[better]
            return indices[~is_removed[indices]][:room]
        first_half, second_half = np.array_split(indices, 2)
        kept = keep(first_half, room)
        if len(kept) == room:
            return kept
        for _, worse in overlapping(kept, second_half):
            is_removed[worse] = True
        return np.concatenate([kept, keep(second_half[~is_removed[second_half]], room - len(kept))])

    return keep(np.arange(len(corners)), limit)
