"""From one annotated image to its record, and to the summary that its shard's index keeps."""

import hashlib
import io
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from beam_pipeline import hashing, storage, tfrecord
from beam_pipeline.annotations import AnnotatedImage, Box
from beam_pipeline.checks import check_boxes
from beam_pipeline.imaging.decode import Photo
from beam_pipeline.imaging.encode import store
from beam_pipeline.index import Summary
from beam_pipeline.problems import Action, Problem, RejectedImage
from beam_pipeline.spec import Spec
from beam_pipeline.targets.assign import Targets, assign
from beam_pipeline.targets.views import View, make_views
from runtime_loader import format
from runtime_loader.canvas import Size, plain_size, smallest_canvas

MAX_IMAGE_BYTES = 1 << 30
ID_BITS = 53  # what JSON readers and float64 hold exactly


class Outcome(NamedTuple):
    record: bytes | None  # None if the image was rejected
    summary: Summary | None
    problems: list[Problem]


class _Features(NamedTuple):
    strings: dict[str, Sequence[bytes]]
    floats: dict[str, Sequence[float]]
    integers: dict[str, Sequence[int]]


@storage.retried
def fetch_image(example: AnnotatedImage) -> bytes | RejectedImage:
    """The image's bytes, or the reason not to read them."""
    image = example.image
    if isinstance(image, bytes):
        return image
    if not isinstance(image, str) and image.version == storage.BROKEN_LINK:
        return RejectedImage("broken link", "it is a link to a file that does not exist")
    if isinstance(image, str) or image.record_offset is None:
        with storage.open_file(image if isinstance(image, str) else image.path) as file:
            size = file.seek(0, io.SEEK_END)
            if size > MAX_IMAGE_BYTES:
                return RejectedImage("image too large", f"the file is past the limit of {MAX_IMAGE_BYTES >> 20} MB")
            file.seek(0)
            return file.read(size)
    with storage.open_at(image.path, image.record_offset) as file:
        _, record = next(tfrecord.read_records(file, image.record_offset))
    return tfrecord.decode_example(record)[image.feature][0]


def make_record(
    example: AnnotatedImage, content: bytes | RejectedImage, label_of: Mapping[str, int], spec: Spec
) -> Outcome:
    try:
        return _make_record(example, content, label_of, spec)
    except RejectedImage as rejection:
        return Outcome(None, None, [Problem(example.key, "", rejection.kind, rejection.cause, Action.REJECTED)])


def _make_record(
    example: AnnotatedImage, content: bytes | RejectedImage, label_of: Mapping[str, int], spec: Spec
) -> Outcome:
    if isinstance(content, RejectedImage):
        raise content
    recipe, photo = spec.recipe, Photo(content, getattr(example.image, "raw_size", None))
    features, problems = _Features({}, {}, {}), list(example.problems)
    stored_size, target_summary = plain_size(photo.size, recipe.image), dict[str, Any]()
    if recipe.task == "detection":
        checked = check_boxes(example, photo.size, photo.orientation, recipe.image.box_frame)
        problems += checked.problems
        rows = _add_boxes(features, checked.boxes, photo.size, label_of)
        stored_size, target_summary = _add_views(features, rows, photo.size, example, spec)
        if lost := len(rows) - len(target_summary["boxes"]["labels"]):
            cause = f"{lost} of its boxes have no area once resized; they are stored, but no view holds them"
            problems.append(Problem(example.key, "", "box too small for the canvas", cause, Action.KEPT))
    elif example.label is not None:
        features.integers[format.CLASS_LABEL] = [label_of[example.label]]
        features.strings[format.CLASS_TEXT] = [_utf8(example.label)]

    stored = store(photo, stored_size, recipe.image)
    if photo.flaw:
        problems.append(
            Problem(example.key, "", "flawed JPEG", f"{photo.flaw}; it was decoded anyway", Action.REPAIRED)
        )
    own_id = example.source_id is not None and 0 <= example.source_id < 2**63
    source_id = example.source_id if own_id else hashing.number(example.key) % 2**ID_BITS
    features.strings.update(
        {
            format.ENCODED: [stored.content],
            format.CODEC: [recipe.image.codec.encode()],
            format.FILENAME: [_utf8(example.key)],
            format.SOURCE_ID: [str(source_id).encode()],
        }
    )
    features.integers.update(
        {format.HEIGHT: stored_size[:1], format.WIDTH: stored_size[1:], format.ORIGINAL_SIZE: photo.size}
    )
    summary = Summary(
        image_hash=hashlib.sha256(content).hexdigest()[:32],
        pixels=stored_size[0] * stored_size[1],
        mean=stored.mean,
        deviation=stored.deviation,
        labels=list(features.integers.get(format.BOX_LABEL) or features.integers.get(format.CLASS_LABEL, ())),
    )
    summary.update(cast(Summary, target_summary))
    return Outcome(tfrecord.encode_example(**features._asdict()), summary, problems)


def _add_boxes(features: _Features, boxes: Sequence[Box], size: Size, label_of: Mapping[str, int]) -> np.ndarray:
    """Adds the Object Detection API's keys, and returns the same boxes as BOX_ROWs in the original's pixels."""
    areas = [box.area if box.area and 0 < box.area < 1e30 else (box.x2 - box.x1) * (box.y2 - box.y1) for box in boxes]
    rows = [(box[:4], area, label_of[box.name], box.crowd) for box, area in zip(boxes, areas, strict=True)]
    for edge, key in enumerate(format.BOX_EDGES):
        features.floats[key] = [corners[edge] / size[1 - edge % 2] for corners, *_ in rows]
    features.floats[format.BOX_AREA] = areas
    features.strings[format.BOX_TEXT] = [_utf8(box.name) for box in boxes]
    features.integers[format.BOX_LABEL] = [label_of[box.name] for box in boxes]
    features.integers[format.BOX_CROWD] = [int(box.crowd) for box in boxes]
    features.integers[format.BOX_DIFFICULT] = [int(box.difficult) for box in boxes]
    return np.array(rows, format.BOX_ROW)


def _add_views(
    features: _Features, boxes: np.ndarray, size: Size, example: AnnotatedImage, spec: Spec
) -> tuple[Size, dict[str, Any]]:
    """Adds the views and their targets. Returns the size to store the image at, and the fields of its Summary."""
    recipe, count = spec.recipe, spec.view_count(example.split)
    canvas = smallest_canvas(plain_size(size, recipe.image), spec.canvases)
    seed = hashing.number(spec.settings.seed, "views", example.key)
    stored_size, views = make_views(size, boxes, spec.canvases[canvas], recipe, count, seed)
    box_rows = [view.boxes for view in views]
    targets = assign(spec.lattices(canvas), box_rows, recipe.matching) if recipe.matching else []
    rows = {
        "boxes": box_rows,
        "positives": [view.positives for view in targets] or [boxes[:0]] * count,
        "ignored": [view.ignored for view in targets] or [boxes[:0]] * count,
    }
    for key, by_view in zip(
        (format.VIEW_BOXES, format.VIEW_POSITIVES, format.VIEW_IGNORED), rows.values(), strict=True
    ):
        features.strings[key] = [view.tobytes() for view in by_view]
    features.integers[format.CANVAS] = [canvas]
    features.integers[format.VIEW_GEOMETRY] = [value for view in views for value in view.geometry]

    summary = {
        "canvas": canvas,
        "rows": {kind: [sum(map(len, by_view)), max(map(len, by_view))] for kind, by_view in rows.items()},
        "boxes": _box_summary(views[0], targets[0] if targets else None),
    }
    if targets:
        level_starts = np.searchsorted(targets[0].positives["anchor"], spec.lattices(canvas).anchors.starts)
        summary["level_positives"] = np.diff(level_starts).tolist()
    return stored_size, summary


def _box_summary(plain: View, targets: Targets | None) -> dict[str, list[Any]]:
    sizes = (plain.boxes["corners"][:, 2:] - plain.boxes["corners"][:, :2]).astype(np.float64)
    widths, heights = np.maximum(sizes.round(2), 0.01).T
    columns = {"labels": plain.boxes["label"], "crowd": plain.boxes["crowd"], "widths": widths, "heights": heights}
    if targets:
        # Rounded down, so that no box seems to reach a threshold that it misses.
        columns["best_iou"] = np.floor(targets.best_iou.astype(np.float64) * 1000) / 1000
        columns["positives"] = np.bincount(targets.positives["box"], minlength=len(sizes) + 1)[1:]
    return {name: column.tolist() for name, column in columns.items()}


def _utf8(text: str) -> bytes:
    return text.encode(errors="backslashreplace")
