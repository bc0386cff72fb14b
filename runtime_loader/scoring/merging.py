"""Merges the results of an image's tiles into results for the whole image.

Two detections from different tiles are one object if they overlap enough within the area that both tiles show. This
rule covers an object that both tiles show whole, one that only one shows whole, and one that is larger than a tile.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np

from runtime_loader.format import oriented, polygons, tiles
from runtime_loader.format.canvas import Size, plain_size
from runtime_loader.format.plain import JsonObject
from runtime_loader.format.recipe import Recipe
from runtime_loader.matching import overlap
from runtime_loader.scoring import neighbours, run_lengths, similarity
from runtime_loader.scoring.detections import boxes_to_original
from runtime_loader.scoring.similarity import xywh_to_xyxy

TILE = "tile"  # The key of a result that holds its tile's x, y, width and height in the whole image.
MIN_IOU = 0.5
# A small error in its angle costs a thin box much of its IoU, and oriented boxes of two objects seldom overlap.
MIN_ORIENTED_IOU = 0.3
# In canvas pixels. Boxes and tiles grow by this when they are compared, so that tiles with no overlap share a strip.
MARGIN = 2.0
_TOLERANCE = 0.01

_Pair = tuple[int, int, float]  # The indices of two results, and their IoU.
# From the indices of two tiles' results and the window that both tiles show, it yields the pairs that are one object.
_PairFinder = Callable[[np.ndarray, np.ndarray, np.ndarray], Iterator[_Pair]]


def window_of(info: np.ndarray, recipe: Recipe) -> list[int]:
    """Returns a tile's x, y, width and height in the whole image's pixels, from its [4, 2] `image_info`."""
    ((x1, y1, x2, y2),) = boxes_to_original(np.array([0, 0, info[1, 1], info[1, 0]]), info).round().astype(int).tolist()
    whole = int(info[0, 0]), int(info[0, 1])
    height, width = map(min, whole, tiles.window_size(recipe))
    if (y2 - y1, x2 - x1) == whole:
        # A canvas can be so much larger than its tile that it spans the image. The scale tells which of them it shows.
        height, width = min((height, width), whole, key=lambda size: _scale_error(size, info, recipe))
    return [x1, y1, min(x2 - x1, width), min(y2 - y1, height)]


def _scale_error(size: Size, info: np.ndarray, recipe: Recipe) -> float:
    """Returns how far the scale in `info` is from the scale that the recipe gives an image of `size`."""
    return float(np.abs(np.divide(plain_size(size, recipe.image), size) - np.abs(info[2])).sum())


def merge_tiles(results: Sequence[JsonObject], recipe: Recipe) -> list[JsonObject]:
    """Returns one COCO result for each object, with the best score that any tile gave it.

    Each of `results` must have the key TILE, which `coco.results` adds. The merged results do not have it.
    """
    if not recipe.tiles:
        raise ValueError("This dataset's recipe has no tiles, so its results are of whole images already.")
    by_image_and_class = defaultdict(list)
    for number, result in enumerate(results):
        if TILE not in result:
            raise ValueError(
                f"Result {number} has no {TILE!r}, so it is not known which tile it is from. "
                "Merge what coco_results gives, and only once."
            )
        by_image_and_class[result["image_id"], result["category_id"]].append(result)
    margin = MARGIN / recipe.tiles.scale
    tiles_overlap = recipe.tiles.overlap * min(tiles.window_size(recipe)) >= 2 * margin
    return [merged for found in by_image_and_class.values() for merged in _merge_class(found, margin, tiles_overlap)]


def _merge_class(results: list[JsonObject], margin: float, tiles_overlap: bool) -> Iterator[JsonObject]:
    """Yields the merged results of one class in one image. `margin` is in the whole image's pixels."""
    results = sorted(results, key=lambda result: -result["score"])
    boxes, windows = (xywh_to_xyxy([result[key] for result in results]) for key in ("bbox", TILE))
    distinct, tile_numbers = np.unique(windows, axis=0, return_inverse=True)
    tile_numbers = tile_numbers.ravel()
    growth = np.array([-margin, -margin, margin, margin])
    is_oriented = all("poly" in result for result in results)
    if not is_oriented:
        pairs = _pairs_across_tiles(partial(_upright_pairs, boxes + growth), distinct + growth, tile_numbers)
    elif tiles_overlap:  # Oriented boxes lie side by side, so they grow only if the tiles share no strip without it.
        quads = similarity.quads_of(results)
        pairs = _pairs_across_tiles(partial(_oriented_pairs, quads, MIN_ORIENTED_IOU), distinct, tile_numbers)
    else:
        grown = oriented.least_area_rectangles(similarity.quads_of(results))
        grown[:, 2:4] += 2 * margin
        find = partial(_oriented_pairs, oriented.corners_of(grown), MIN_IOU)
        pairs = _pairs_across_tiles(find, distinct + growth, tile_numbers)

    def precedence(pair: _Pair) -> tuple[float, float, int, int]:
        """Pairs with good scores are joined first, so that a weak second guess cannot take the place of a good one."""
        first, second, iou = pair
        score = min(results[first]["score"], results[second]["score"])
        # Oriented boxes can pair at a low IoU, so their overlap counts as much as their score.
        return -(max(score, 0) * iou if is_oriented else score), -iou, first, second

    # A group maps each of its tiles to one result, since a tile reports an object only once.
    group_of = [{tile: index} for index, tile in enumerate(tile_numbers.tolist())]
    for first, second, _ in sorted(pairs, key=precedence):
        if group_of[first].keys().isdisjoint(group_of[second]):
            joined = group_of[first] | group_of[second]
            for index in joined.values():
                group_of[index] = joined
    for index, group in enumerate(group_of):
        members = sorted(group.values())
        if index == members[0]:
            yield _merge_object([results[member] for member in members], boxes[members], windows[members])


def _intersection_box(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the [..., 4] box that each pair shares. It is inside out where they do not overlap."""
    low, high = np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    return np.concatenate([low, high], axis=-1)


def _pairs_across_tiles(find: _PairFinder, windows: np.ndarray, tile_numbers: np.ndarray) -> Iterator[_Pair]:
    """Yields the pairs of all neighbouring tiles. `windows` is [T, 4], and `tile_numbers` [D] indexes it."""
    by_tile = np.split(np.argsort(tile_numbers, kind="stable"), np.cumsum(np.bincount(tile_numbers))[:-1])
    for tile, window in enumerate(windows):
        for other in np.flatnonzero(overlap.intersection(window, windows[:tile])):
            yield from find(by_tile[tile], by_tile[other], _intersection_box(window, windows[other]))


def _upright_pairs(boxes: np.ndarray, first: np.ndarray, second: np.ndarray, window: np.ndarray) -> Iterator[_Pair]:
    """Yields the pairs of the [D, 4] boxes, one of `first` and one of `second`, that reach MIN_IOU in the window."""
    (first, in_first), (second, in_second) = (_parts_inside(boxes[some], some, window) for some in (first, second))
    for rows, columns in neighbours.blocks(in_first, in_second):
        ones, others = in_first[rows, None], in_second[columns]
        common = overlap.intersection(ones, others)
        # The floor keeps two slivers at a window's edge from counting as one object.
        iou = common / np.maximum(overlap.area(ones) + overlap.area(others) - common, _TOLERANCE)
        row, column = np.nonzero(iou >= MIN_IOU)
        yield from zip(
            first[rows[row]].tolist(), second[columns[column]].tolist(), iou[row, column].tolist(), strict=True
        )


def _oriented_pairs(
    quads: np.ndarray, min_iou: float, first: np.ndarray, second: np.ndarray, window: np.ndarray
) -> Iterator[_Pair]:
    """Yields the pairs of the [D, 4, 2] quadrilaterals that reach `min_iou` in the window, as `_upright_pairs` does."""
    (first, in_first), (second, in_second) = (
        _parts_inside(oriented.upright_boxes(quads[some]), some, window) for some in (first, second)
    )
    if not (len(first) and len(second)):
        return
    first_parts = polygons.clipped(quads[first], window)
    first_areas, second_areas = polygons.areas(first_parts), polygons.areas(polygons.clipped(quads[second], window))
    for rows, columns in neighbours.blocks(in_first, in_second):
        row, column = np.nonzero(neighbours.touches(in_first[rows], in_second[columns]))
        row, column = rows[row], columns[column]
        common = polygons.intersections(first_parts[row], quads[second[column]])
        iou = common / np.maximum(first_areas[row] + second_areas[column] - common, _TOLERANCE**2)
        same = iou >= min_iou
        yield from zip(first[row[same]].tolist(), second[column[same]].tolist(), iou[same].tolist(), strict=True)


def _parts_inside(boxes: np.ndarray, indices: np.ndarray, window: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns those of `indices` whose `boxes` reach into the window, and the [n, 4] parts that lie in it."""
    inside = overlap.intersection(boxes, window) > 0
    return indices[inside], _intersection_box(boxes[inside], window)


def _merge_object(members: list[JsonObject], boxes: np.ndarray, windows: np.ndarray) -> JsonObject:
    """Returns one result for an object, from its results in several tiles, which are given best first.

    It is the best result from a tile that shows the whole object. If no tile does, it is the union of the parts.
    """
    union = np.concatenate([boxes[:, :2].min(axis=0), boxes[:, 2:].max(axis=0)])
    shows_all = np.abs(_intersection_box(windows, union) - union).max(axis=1) <= _TOLERANCE
    merged = {key: value for key, value in members[shows_all.argmax()].items() if key != TILE}
    merged["score"] = members[0]["score"]
    if shows_all.any() or len(members) == 1:
        return merged
    merged["bbox"] = np.concatenate([union[:2], union[2:] - union[:2]]).round(3).tolist()
    if all("poly" in member for member in members):
        around_all = oriented.least_area_rectangles(similarity.quads_of(members).reshape(-1, 2))
        merged["poly"] = oriented.corners_of(around_all).round(3).ravel().tolist()
    if masks := [member["segmentation"] for member in members if "segmentation" in member]:
        merged["segmentation"] = run_lengths.union(masks)
    if with_points := [index for index, member in enumerate(members) if "keypoints" in member]:
        points = np.reshape([members[index]["keypoints"] for index in with_points], (len(with_points), -1, 3))
        merged["keypoints"] = _best_keypoints(points, windows[with_points]).ravel().tolist()
    return merged


def _best_keypoints(points: np.ndarray, windows: np.ndarray) -> np.ndarray:
    """Returns [K, 3] keypoints from the [T, K, 3] of T tiles, whose [T, 4] windows are x1, y1, x2, y2.

    Each is taken from the tile that scores it highest. On a tie, it is the tile whose edge is farthest from it.
    """
    inside = np.minimum(points[..., :2] - windows[:, None, :2], windows[:, None, 2:] - points[..., :2]).min(axis=2)
    best = np.lexsort((inside, points[..., 2]), axis=0)[-1]
    return points[best, np.arange(points.shape[1])]
