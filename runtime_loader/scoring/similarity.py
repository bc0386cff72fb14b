"""How alike a result and an object are: the IoU of boxes, polygons or masks, or COCO's keypoint similarity (OKS)."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from runtime_loader.format import oriented, polygons
from runtime_loader.format.plain import JsonObject
from runtime_loader.matching import overlap
from runtime_loader.scoring import neighbours, run_lengths

MIN_SIMILARITY = 0.5  # COCO's lowest threshold. A pair below it never matches.
# COCO's tolerance for each of the 17 points of a person, as a share of the object's size.
_PERSON_SIGMAS = np.array([26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89]) / 1000


class Comparison(NamedTuple):
    """D results and G objects, ready to be compared.

    A result and an object can reach MIN_SIMILARITY only if their extents touch. Extents are x1, y1, x2, y2 in pixels.
    """

    result_areas: np.ndarray  # [D]
    result_extents: np.ndarray  # [D, 4]
    object_extents: np.ndarray  # [G, 4]
    similarity: Callable[[np.ndarray, np.ndarray], np.ndarray]  # It gives [d, g] for d results and g objects, by index.


def xywh_to_xyxy(boxes: Sequence[Sequence[float]] | np.ndarray) -> np.ndarray:
    """Returns COCO's boxes as [N, 4] float64 x1, y1, x2, y2."""
    array = np.array(boxes, np.float64).reshape(-1, 4)
    return np.hstack([array[:, :2], array[:, :2] + array[:, 2:]])


def of_boxes(results: Sequence[JsonObject], objects: Sequence[JsonObject]) -> Comparison:
    """Compares by IoU. For a crowd, it is the share of the result that lies inside the crowd."""
    found, true = (xywh_to_xyxy([one["bbox"] for one in some]) for some in (results, objects))
    found_areas, true_areas = (
        np.array([one["bbox"][2] * one["bbox"][3] for one in some], np.float64) for some in (results, objects)
    )
    is_crowd = np.array([one["iscrowd"] for one in objects], bool)

    def iou(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        shared, areas = overlap.intersection(found[rows, None], true[columns]), found_areas[rows, None]
        union = np.where(is_crowd[columns], areas, areas + true_areas[columns] - shared)
        return np.divide(shared, union, out=np.zeros_like(shared), where=shared > 0)

    return Comparison(found_areas, found, true, iou)


def quads_of(entries: Sequence[JsonObject]) -> np.ndarray:
    """Returns the `poly` of N results or objects, as [N, 4, 2] float64."""
    return np.array([entry["poly"] for entry in entries], np.float64).reshape(-1, 4, 2)


def of_oriented_boxes(results: Sequence[JsonObject], objects: Sequence[JsonObject]) -> Comparison:
    """Compares the rectangles of least area around each `poly`. Those are what a model learns, so it can score 1."""
    found, true = (oriented.corners_of(oriented.least_area_rectangles(quads_of(some))) for some in (results, objects))
    return of_polygons(found, true, np.array([one["iscrowd"] for one in objects], bool))


def of_polygons(found: np.ndarray, true: np.ndarray, is_crowd: np.ndarray | None = None) -> Comparison:
    """Compares [D, K, 2] polygons with [G, L, 2] others by IoU, and with those that are crowds as `of_boxes` does."""
    found_areas, true_areas = polygons.areas(found), polygons.areas(true)
    found_extents, true_extents = oriented.upright_boxes(found), oriented.upright_boxes(true)

    def iou(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        touch = neighbours.touches(found_extents[rows], true_extents[columns])
        row, column = np.nonzero(touch)
        first, second = rows[row], columns[column]
        shared = polygons.intersections(found[first], true[second])
        union = found_areas[first] + true_areas[second] - shared
        if is_crowd is not None:
            union = np.where(is_crowd[second], found_areas[first], union)
        values = np.zeros(touch.shape)
        # Whole pixels often give exactly a threshold or a size's limit, and then the last bit must not decide.
        values[touch] = np.divide(shared, union, out=np.zeros_like(shared), where=union > 0).round(12)
        return values

    return Comparison(found_areas.round(6), found_extents, true_extents, iou)


def of_masks(results: Sequence[JsonObject], objects: Sequence[JsonObject]) -> Comparison:
    """Compares by the IoU of masks, which must be compressed RLE."""
    coco_mask = run_lengths.pycocotools_mask()
    found, true = ([one["segmentation"] for one in some] for some in (results, objects))

    def iou(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        is_crowd = [objects[column]["iscrowd"] for column in columns]
        return coco_mask.iou([found[row] for row in rows], [true[column] for column in columns], is_crowd)

    found_extents, true_extents = (xywh_to_xyxy([coco_mask.toBbox(mask) for mask in some]) for some in (found, true))
    return Comparison(np.array([coco_mask.area(mask) for mask in found]), found_extents, true_extents, iou)


def of_keypoints(results: Sequence[JsonObject], objects: Sequence[JsonObject]) -> Comparison:
    """Compares by OKS. An object with no labelled point is matched by points near its box, as in COCO."""
    count = max((len(one["keypoints"]) // 3 for one in (*results, *objects)), default=1)
    found, true = (
        np.array([one["keypoints"] for one in some], np.float64).reshape(-1, count, 3) for some in (results, objects)
    )
    sigmas = _PERSON_SIGMAS if count == len(_PERSON_SIGMAS) else np.full(count, _PERSON_SIGMAS.mean())
    areas = np.array([one["area"] for one in objects], np.float64) + np.spacing(1)
    spreads = 2 * (2 * sigmas) ** 2 * areas[:, None]

    # Each point's target is a rectangle: the labelled point itself, or else the box with its own size on every side.
    points, is_labelled = found[..., :2], true[..., 2] > 0
    has_points = is_labelled.any(axis=1).reshape(-1, 1, 1)
    boxes = np.array([one["bbox"] for one in objects], np.float64).reshape(-1, 1, 4)
    low = np.where(has_points, true[..., :2], boxes[..., :2] - boxes[..., 2:])
    high = np.where(has_points, true[..., :2], boxes[..., :2] + 2 * boxes[..., 2:])
    counts = is_labelled | ~has_points[..., 0]

    def oks(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        gaps = np.maximum(low[columns] - points[rows, None], 0) + np.maximum(points[rows, None] - high[columns], 0)
        closeness = np.exp(-(gaps**2).sum(axis=3) / spreads[columns])
        return (closeness * counts[columns]).sum(axis=2) / counts[columns].sum(axis=1)

    # A mean can reach the threshold only if one point does, and that point is then within this distance.
    reach = np.sqrt(-np.log(MIN_SIMILARITY) * spreads)[..., None]
    true_low = (low - reach).min(axis=1, where=counts[..., None], initial=np.inf)
    true_high = (high + reach).max(axis=1, where=counts[..., None], initial=-np.inf)
    found_extents = np.hstack([points.min(axis=1), points.max(axis=1)])
    return Comparison(np.ptp(points, axis=1).prod(axis=1), found_extents, np.hstack([true_low, true_high]), oks)
