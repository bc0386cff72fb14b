"""What a positive anchor regresses to. It is computed in float64 and rounded, so that no CPU gives other bytes."""

import numpy as np

from beam_pipeline.recipe import Matching
from beam_pipeline.targets.overlap import edge_distances, iou


def deltas(anchors: np.ndarray, boxes: np.ndarray, rules: Matching) -> np.ndarray:
    """[P, 4] float32, for [P, 4] anchors and their boxes."""
    anchors, boxes = anchors.astype(np.float64), boxes.astype(np.float64)
    if rules.deltas == "ltrb":
        return (edge_distances(anchors, boxes) * rules.weights).astype(np.float32)
    ax1, ay1, ax2, ay2 = anchors.T
    x1, y1, x2, y2 = boxes.T
    width, height = ax2 - ax1, ay2 - ay1
    dx, dy = (x1 + x2 - ax1 - ax2) / 2 / width, (y1 + y2 - ay1 - ay2) / 2 / height
    dw, dh = np.log((x2 - x1) / width), np.log((y2 - y1) / height)
    ordered = (dx, dy, dw, dh) if rules.deltas == "xywh" else (dy, dx, dh, dw)
    return (np.stack(ordered, axis=1) * rules.weights).astype(np.float32)


def quality(anchors: np.ndarray, boxes: np.ndarray, rules: Matching) -> np.ndarray:
    """[P] IoU or centerness. Centerness is 0 for an anchor whose centre lies outside its box."""
    if rules.quality == "iou":
        return iou(anchors, boxes, rules.plus_one)
    left, top, right, bottom = np.maximum(edge_distances(anchors.astype(np.float64), boxes), 0).T
    return np.sqrt(
        np.minimum(left, right) / np.maximum(left, right) * np.minimum(top, bottom) / np.maximum(top, bottom)
    )
