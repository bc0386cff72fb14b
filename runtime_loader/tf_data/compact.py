"""Turns slots into compact batches, which hold uint8 images and sparse targets in dense numeric tensors."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike

from runtime_loader.cores import cores
from runtime_loader.expansion import colour
from runtime_loader.expansion.expand import Batch
from runtime_loader.format import keys, masks
from runtime_loader.format.capacity import Capacity
from runtime_loader.format.keys import Geometry
from runtime_loader.reading.options import Rank, ReadOptions
from runtime_loader.reading.order import NO_IMAGE
from runtime_loader.reading.selection import Selection
from runtime_loader.tf_data import pixels, raw_ops
from runtime_loader.tf_data.order import SlotTensors

BATCHES_AT_ONCE = 2  # The steps before packing take longer, so more threads would only wait.

_TEXT = tf.io.FixedLenFeature([], tf.string)
_INTEGER = tf.io.FixedLenFeature([], tf.int64)
_TEXT_PER_VIEW = tf.io.FixedLenSequenceFeature([], tf.string, allow_missing=True)
_IMAGE_FEATURES = {
    keys.ENCODED: _TEXT,
    keys.FILENAME: _TEXT,
    keys.SOURCE_ID: _TEXT,
    keys.HEIGHT: _INTEGER,
    keys.WIDTH: _INTEGER,
    keys.ORIGINAL_SIZE: tf.io.FixedLenFeature([2], tf.int64),
}
_CROP_FEATURES = _IMAGE_FEATURES | {keys.CLASS_LABEL: tf.io.FixedLenFeature([], tf.int64, default_value=keys.NO_LABEL)}
_VIEW_FEATURES = {
    keys.CANVAS: _INTEGER,
    keys.VIEW_GEOMETRY: tf.io.FixedLenSequenceFeature([len(Geometry._fields)], tf.int64, allow_missing=True),
    **dict.fromkeys(keys.ROWS.values(), _TEXT_PER_VIEW),
}
_FOR_DECODING = (keys.ENCODED, keys.HEIGHT, keys.WIDTH, keys.VIEW_GEOMETRY, keys.CANVAS, "number")


class Batcher:
    """Decodes slots one by one, in parallel, and does everything else once per batch."""

    def __init__(self, selection: Selection, options: ReadOptions) -> None:
        self._recipe = recipe = selection.manifest.recipe
        self._keypoint_count = keypoint_count = len(selection.manifest.keypoint_names)
        self._canvases = selection.all_canvases
        self._capacities = selection.capacities(options.batch_size)
        self._options, self._rank = options, options.rank or Rank()
        self._features = _IMAGE_FEATURES | _VIEW_FEATURES
        self._per_view = [keys.VIEW_GEOMETRY, *keys.ROWS.values()]
        if recipe.tiles:
            self._features[keys.TILE] = tf.io.FixedLenFeature([4], tf.int64)
        if recipe.masks:
            self._features |= {keys.MASK_GRIDS: _TEXT, keys.VIEW_MASKS: _TEXT_PER_VIEW}
            self._per_view.append(keys.VIEW_MASKS)
        if keypoint_count:
            self._features[keys.VIEW_KEYPOINTS] = _TEXT_PER_VIEW
            self._per_view.append(keys.VIEW_KEYPOINTS)
        if recipe.oriented:
            self._features[keys.VIEW_ORIENTED_BOXES] = _TEXT_PER_VIEW
            self._per_view.append(keys.VIEW_ORIENTED_BOXES)

    def batches(self, slots: tf.data.Dataset) -> tf.data.Dataset:
        """Returns compact batches for the elements of `order.slots`."""
        groups, size = self._parsed(slots, lambda rows: rows), self._options.batch_size
        specs = {key: spec for key, spec in groups.element_spec.items() if key != keys.ENCODED}

        def for_decoding(rows: Batch) -> tuple[Batch, tf.Tensor]:
            """Only what decoding needs is split into rows. Each row carries a reference to the rest."""
            rest = raw_ops.boxed([rows[key] for key in specs])
            return {key: rows[key] for key in _FOR_DECODING if key in rows}, tf.fill([size], rest)

        def packed(images: tf.Tensor, rests: tf.Tensor) -> Batch:
            rest = raw_ops.unboxed(tf.gather(rests, 0), list(specs.values()))
            return self._pack(dict(zip(specs, rest, strict=True)) | {"image": images})

        rows = raw_ops.map_inline(groups, for_decoding).unbatch()
        # AUTOTUNE takes seconds to reach full speed, and its buffers grow without a useful bound.
        decoded = raw_ops.map_inline(rows, lambda row, rest: (self._decode(row), rest), 2 * cores())
        return raw_ops.map_inline(decoded.batch(size, drop_remainder=True), packed, BATCHES_AT_ONCE)

    def _parsed(
        self, slots: tf.data.Dataset, finish: Callable[[Batch], Batch], calls: int | None = None
    ) -> tf.data.Dataset:
        """Parses a batch of records at a time, and returns what `finish` makes of their features."""

        def parse(indices: tf.Tensor, rows: tuple[tf.Tensor, tf.Tensor, tf.Tensor]) -> Batch:
            group = SlotTensors.of(indices, rows, self._rank)
            is_detection = self._recipe.task == "detection"
            features = self._views(group) if is_detection else tf.io.parse_example(group.record, _CROP_FEATURES)
            return finish(features | {"valid": group.valid, "number": group.number})

        groups = slots.batch(self._options.batch_size, drop_remainder=True)
        if self._recipe.masks:  # Their grids need a loop.
            return groups.map(parse, num_parallel_calls=calls or 1, deterministic=True)
        return raw_ops.map_inline(groups, parse, calls)

    def _seed(self, number: tf.Tensor) -> tf.Tensor:
        return tf.stack([tf.constant(self._options.seed, tf.int64), number])

    def _views(self, slots: SlotTensors) -> Batch:
        """Parses a batch of records for detection, and returns the features of the view that each shows."""
        rows = tf.io.parse_example(slots.record, self._features)
        view = tf.zeros_like(slots.epoch)
        if self._options.training:
            # Each image starts its cycle at a different view, so that every epoch mixes the kinds of view.
            first = tf.strings.to_hash_bucket_strong(rows[keys.FILENAME], 1 << 30, [self._options.seed, 0])
            # Parsing pads the records of a split that has fewer views, and no real view's window is empty.
            view = (first + slots.epoch) % tf.math.count_nonzero(rows[keys.VIEW_GEOMETRY][..., 2], axis=1)
        for key in self._per_view:
            rows[key] = tf.gather(rows[key], view, batch_dims=1)
        rows[keys.VIEW_GEOMETRY] = tf.cast(rows[keys.VIEW_GEOMETRY], tf.int32)
        if masks := self._recipe.masks:
            rows[keys.MASK_GRIDS] = tf.map_fn(
                lambda pair: _grids_of_view(pair[0], pair[1], masks.size),
                (rows[keys.MASK_GRIDS], rows[keys.VIEW_MASKS]),
                fn_output_signature=tf.string,
            )
        return rows

    def _decode(self, row: Batch) -> tf.Tensor:
        """Returns one row's pixels: a view's in a box, or the crop of an image without boxes as [H, W * 3] uint8."""
        encoded, stored_size = row[keys.ENCODED], (row[keys.HEIGHT], row[keys.WIDTH])
        if self._recipe.task != "detection":
            image = pixels.decode(encoded, self._recipe.image.codec, stored_size)
            return pixels.crop(image, self._recipe, self._seed(row["number"]) if self._options.training else None)
        geometry = Geometry(*tf.unstack(row[keys.VIEW_GEOMETRY]))
        window = pixels.decode_window(encoded, stored_size, geometry, self._recipe)
        return raw_ops.boxed([self._drawn(window, geometry, row[keys.CANVAS])])

    def _drawn(self, window: tf.Tensor, geometry: Geometry, canvas_number: tf.Tensor) -> tf.Tensor:
        return pixels.draw_rows(window, geometry, self._canvas(canvas_number)[1], self._recipe)

    def _canvas(self, number: tf.Tensor) -> Sequence[int | tf.Tensor]:
        return self._canvases[0] if len(self._canvases) == 1 else tf.unstack(tf.gather(self._canvases, number))

    def _batch_canvas(self, rows: Batch) -> Sequence[int | tf.Tensor]:
        return self._canvas(rows[keys.CANVAS][0]) if keys.CANVAS in rows else self._canvases[0]

    def _pictures(self, rows: Batch) -> Batch:
        """Returns `image`, and any keys from which `expand` draws it."""
        canvas = self._batch_canvas(rows)
        if self._recipe.task != "detection":
            return {"image": tf.reshape(rows["image"], [self._options.batch_size, *canvas, 3])}
        geometry = Geometry(*tf.unstack(rows[keys.VIEW_GEOMETRY], axis=1))
        views = images_in(rows["image"])
        return {"image": pixels.stack_rows(views, geometry.placement_y, geometry.placement_height, canvas)}

    def _pack(self, rows: Batch) -> Batch:
        """Turns the stacked features of a batch's rows into a compact batch."""
        size = self._options.batch_size
        batch = self._pictures(rows) | {
            "valid": rows["valid"],
            "id": tf.where(rows["valid"], tf.strings.to_number(rows[keys.SOURCE_ID], tf.int64), NO_IMAGE),
        }
        if self._options.names:
            batch["name"] = tf.where(rows["valid"], rows[keys.FILENAME], "")
        if self._options.training:
            batch["seed"] = self._seed(-1 - rows["number"][0])  # It is negative, to differ from the crops' seeds.
            if self._recipe.reader.colour:
                batch |= colour.draw(self._recipe.reader.colour, size, batch["seed"])
        if self._recipe.task != "detection":
            return batch | {"label": tf.where(rows["valid"], tf.cast(rows[keys.CLASS_LABEL], tf.int32), keys.NO_LABEL)}
        geometry = rows[keys.VIEW_GEOMETRY]
        stored_size = tf.stack([rows[keys.HEIGHT], rows[keys.WIDTH]], axis=1)
        batch["place"] = tf.cast(geometry[:, 4:8], tf.float32)
        canvas_size, tile = tf.shape(batch["image"])[1:3], rows.get(keys.TILE)
        batch["image_info"] = image_info(rows[keys.ORIGINAL_SIZE], stored_size, canvas_size, geometry, tile)
        by_kind = {kind: tf.where(rows["valid"], rows[key], "") for kind, key in keys.ROWS.items()}
        batch |= self._pack_targets(**by_kind)
        return batch | self._pack_shapes(rows, batch["labels"].shape[1] or tf.shape(batch["labels"])[1])

    def _pack_shapes(self, rows: Batch, boxes: int | tf.Tensor) -> Batch:
        """Returns masks, keypoints and oriented boxes, with one row for each row of the boxes."""
        batch, leading = {}, [self._options.batch_size, boxes]

        def unless_padding(key: str) -> tf.Tensor:
            return tf.where(rows["valid"], rows[key], "")

        if self._recipe.masks:
            shape = masks.bits_shape(self._recipe.masks.size)
            bits = tf.io.decode_raw(unless_padding(keys.MASK_GRIDS), tf.uint8, fixed_length=boxes * math.prod(shape))
            words = _words(unless_padding(keys.VIEW_MASKS), keys.MASK_ROW, boxes)
            batch["mask_bits"] = tf.reshape(bits, [*leading, *shape])
            batch["mask_windows"] = tf.bitcast(words[..., :4], tf.float32)
        if self._keypoint_count:
            words = _words(unless_padding(keys.VIEW_KEYPOINTS), keys.keypoint_row(self._keypoint_count), boxes)
            batch["keypoints"] = tf.reshape(tf.bitcast(words, tf.float32), [*leading, self._keypoint_count, 3])
        elif self._recipe.keypoints:
            batch["keypoints"] = tf.zeros([*leading, 0, 3])
        if self._recipe.oriented:
            words = _words(unless_padding(keys.VIEW_ORIENTED_BOXES), keys.ORIENTED_ROW, boxes)
            batch["oriented_boxes"] = tf.bitcast(words, tf.float32)
        return batch

    def _pack_targets(self, boxes: tf.Tensor, positives: tf.Tensor, ignored: tf.Tensor) -> Batch:
        """Turns [B] strings of packed rows into the batch's tables of boxes and anchor targets."""
        matching = self._recipe.matching
        positive_row = keys.positive_row(matching)
        capacity = self._capacity(
            tf.reduce_max(tf.strings.length(boxes)) // keys.BOX_ROW.itemsize,
            tf.reduce_sum(tf.strings.length(positives)) // positive_row.itemsize,
            tf.reduce_sum(tf.strings.length(ignored)) // keys.IGNORED_ROW.itemsize,
        )
        words = _words(boxes, keys.BOX_ROW, capacity.boxes)
        batch = {
            "boxes": tf.bitcast(words[..., :4], tf.float32),
            "areas": tf.bitcast(words[..., 4], tf.float32),
            "labels": words[..., 5],
            "crowd": words[..., 6] > 0,
        }
        if matching:
            image_indices, words = _table_of_rows(positives, positive_row, capacity.positives)
            batch["positives"] = tf.concat([image_indices, words[:, :2]], axis=1)  # image, anchor, box
            batch["positive_values"] = tf.bitcast(words[:, 2:], tf.float32)  # deltas, then any quality
            # The tables belong to the whole batch. If tf.distribute splits it, `expand` sees that in this shape.
            batch["unsplit"] = tf.zeros([self._options.batch_size, self._options.batch_size, 0])
        if self._capacities[-1].ignored:
            columns = _table_of_rows(ignored, keys.IGNORED_ROW, capacity.ignored)
            batch["ignored"] = tf.concat(columns, axis=1)  # image, start, stop
        return batch

    def _capacity(self, *needed: tf.Tensor) -> Capacity:
        if len(self._capacities) == 1:
            return self._capacities[0]
        table = tf.constant(self._capacities)
        too_small = tf.reduce_any(table < tf.stack(needed), axis=1)
        return Capacity(*tf.unstack(table[tf.math.count_nonzero(too_small)]))


def images_in(boxes: tf.Tensor) -> list[tf.Tensor]:
    """Returns the uint8 pixels in each of a batch's boxes."""
    return [raw_ops.unboxed(box, [tf.TensorSpec(None, tf.uint8)])[0] for box in tf.unstack(boxes)]


def _grids_of_view(stored: tf.Tensor, view_rows: tf.Tensor, grid_size: int) -> tf.Tensor:
    """The packed grids of a view's boxes, end to end in one string."""
    length = math.prod(masks.bits_shape(grid_size))
    objects = tf.reshape(tf.io.decode_raw(view_rows, tf.int32), [-1, keys.MASK_ROW.itemsize // 4])[:, -1]
    grids = tf.io.decode_compressed(stored, "ZLIB")
    return tf.strings.reduce_join(tf.strings.substr(grids, objects * length, tf.fill(tf.shape(objects), length)))


def _words(packed: tf.Tensor, row: np.dtype, rows: int | tf.Tensor) -> tf.Tensor:
    """Unpacks rows into int32 words, as [len(packed), rows, words per row], padded with zeros."""
    words = tf.io.decode_raw(packed, tf.int32, fixed_length=rows * row.itemsize)
    return tf.reshape(words, [packed.shape[0], rows, row.itemsize // 4])


def _table_of_rows(by_image: tf.Tensor, row: np.dtype, capacity: int | tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Joins the rows of all images. Returns each row's image index as [capacity, 1], and its words."""
    ends = tf.cumsum(tf.strings.length(by_image) // row.itemsize)
    image_indices = tf.searchsorted(ends, tf.range(capacity), side="right") % by_image.shape[0]
    return tf.reshape(image_indices, [capacity, 1]), _words(
        tf.strings.reduce_join(by_image, keepdims=True), row, capacity
    )[0]


def image_info(
    original_size: ArrayLike,
    stored_size: ArrayLike,
    canvas: ArrayLike,
    geometry: ArrayLike,
    tile: tf.Tensor | None = None,
) -> tf.Tensor:
    """[B, 4, 2]: original size, canvas, scale, offset, each as (y, x). Canvas point = original point * scale - offset.

    A flip is a negative scale. With the records' `keys.TILE`, the original is the whole image.
    """
    original, stored, canvas_size, views = (
        tf.cast(values, tf.float64) for values in (original_size, stored_size, canvas, geometry)
    )
    window_at, window_size, placement_at, placement_size, flipped = tf.split(views, 5, axis=1)
    zoom = placement_size / window_size * (1 - 2 * flipped)
    offset = window_at * zoom - placement_at - flipped * placement_size
    scale = zoom * stored / original
    if tile is not None:
        tile_at, original = tf.split(tf.cast(tile, tf.float64), 2, axis=1)
        offset += tile_at * scale
    rows = [original, tf.broadcast_to(canvas_size, tf.shape(zoom)), scale, offset]
    return tf.cast(tf.stack(rows, axis=1), tf.float32)
