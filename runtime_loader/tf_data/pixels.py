"""From a record's encoded image to its uint8 canvas. Ops on a last axis of 3 are slow, so copies work on whole rows."""

import itertools
from collections.abc import Sequence

import tensorflow as tf

from runtime_loader.format.keys import Geometry
from runtime_loader.format.recipe import Recipe
from runtime_loader.tf_data import raw_ops

# TensorFlow's default is no faster, and makes red and blue over a level too dark. This gives the pixels of Pillow.
JPEG_OPTIONS = {"channels": 3, "dct_method": "INTEGER_ACCURATE"}
_CHROMA_REACH = 4  # in pixels


def decode(encoded: tf.Tensor, codec: str, stored_size: tuple[tf.Tensor, tf.Tensor]) -> tf.Tensor:
    """The stored image, as [h, w, 3] uint8."""
    if codec == "jpeg":
        return tf.io.decode_jpeg(encoded, **JPEG_OPTIONS)
    if codec == "png":
        return tf.io.decode_png(encoded, channels=3)
    return tf.reshape(tf.io.decode_raw(encoded, tf.uint8), [*stored_size, 3])


def resize(image: tf.Tensor, size: tf.Tensor, resample: str) -> tf.Tensor:
    """Resizes a uint8 image bilinearly, as the reference detectors do in training."""
    wanted, images = tf.reduce_any(tf.not_equal(tf.shape(image)[:2], size)), tf.expand_dims(image, 0)
    # The kernel is faster on floats, by more than the cast costs.
    floats = tf.cast(_all_or_nothing(images, wanted), tf.float32)
    resized = raw_ops.resize_bilinear(floats, size, half_pixel_centres=resample != "tf1_bilinear")
    return tf.squeeze(raw_ops.either(wanted, tf.cast(resized + 0.5, tf.uint8), images), 0)


def flip(image: tf.Tensor, axis: int, wanted: tf.Tensor) -> tf.Tensor:
    return raw_ops.either(wanted, tf.reverse(_all_or_nothing(image, wanted), [axis]), image)


def _all_or_nothing(values: tf.Tensor, wanted: tf.Tensor) -> tf.Tensor:
    """Empties the first axis unless `wanted`. A step that is not wanted then takes no time, and needs no branch."""
    return values[: tf.shape(values)[0] * tf.cast(wanted, tf.int32)]


def on_canvas(image: tf.Tensor, y: int | tf.Tensor, x: int | tf.Tensor, canvas: Sequence[int] | tf.Tensor) -> tf.Tensor:
    """The image on a black canvas, as [H, W * 3] rows."""
    rows = tf.reshape(image, [tf.shape(image)[0], -1])
    before = tf.stack([y, x * 3])
    after = tf.stack([canvas[0], canvas[1] * 3]) - tf.shape(rows) - before
    return tf.pad(rows, tf.stack([before, after], axis=1))


def decode_window(
    encoded: tf.Tensor, stored_size: tuple[tf.Tensor, tf.Tensor], geometry: Geometry, recipe: Recipe
) -> tf.Tensor:
    """Returns the part of the stored image that a view shows, as [h, w, 3] uint8."""
    if not recipe.resampled:
        return decode(encoded, recipe.image.codec, stored_size)
    y, x, height, width = geometry[:4]
    if recipe.image.codec == "jpeg":
        # Colour is interpolated across columns, so those at the edge of a decoded part would differ from the image's.
        left = tf.maximum(x - _CHROMA_REACH, 0)
        right = tf.minimum(x + width + _CHROMA_REACH, tf.cast(stored_size[1], tf.int32))
        image = tf.io.decode_and_crop_jpeg(encoded, tf.stack([y, left, height, right - left]), **JPEG_OPTIONS)
        y, x = 0, x - left
    else:
        image = decode(encoded, recipe.image.codec, stored_size)
    rows = tf.slice(tf.reshape(image, [tf.shape(image)[0], -1]), [y, x * 3], [height, width * 3])
    return tf.reshape(rows, [height, width, 3])


def draw_rows(window: tf.Tensor, geometry: Geometry, canvas_width: int | tf.Tensor, recipe: Recipe) -> tf.Tensor:
    """Returns the rows of the canvas that a view covers, as [h, W * 3] uint8. Only the recipe's steps are traced."""
    image = resize(window, tf.stack(geometry[6:8]), recipe.image.resample) if recipe.resampled else window
    if recipe.views.flip:
        image = flip(image, 1, geometry.flip_x > 0)
    if recipe.views.vertical_flip:
        image = flip(image, 0, geometry.flip_y > 0)
    return on_canvas(image, 0, geometry.placement_x, (geometry.placement_height, canvas_width))


def stack_rows(
    views: Sequence[tf.Tensor], tops: tf.Tensor, heights: tf.Tensor, canvas: Sequence[int | tf.Tensor]
) -> tf.Tensor:
    """Returns [B, H, W, 3] uint8 from what `draw_rows` gave for each view. One copy both pads and stacks them."""
    height, width = canvas
    starts = tf.range(len(views)) * height + tops
    gaps = tf.concat([starts, [len(views) * height]], 0) - tf.concat([[0], starts + heights], 0)
    black = tf.zeros([tf.reduce_max(gaps), width * 3], tf.uint8)
    first, *below = (black[:gap] for gap in tf.unstack(gaps))
    rows = tf.concat([first, *itertools.chain(*zip(views, below, strict=True))], axis=0)
    return tf.reshape(rows, [len(views), height, width, 3])


def crop(image: tf.Tensor, recipe: Recipe, seed: tf.Tensor | None) -> tf.Tensor:
    """Crops an image that has no boxes, to [H, W * 3] rows: at random and with a flip, or without a seed centrally."""
    (height, width), margin, padding = recipe.image.size, recipe.image.margin, recipe.reader.crop_padding
    rows = tf.reshape(image, [height + margin, (width + margin) * 3])
    if seed is None:
        return tf.slice(rows, [margin // 2, margin // 2 * 3], [height, width * 3])
    rows = tf.pad(rows, [[padding] * 2, [padding * 3] * 2])
    choices = margin + 2 * padding + 1
    y, x, coin = tf.unstack(tf.random.stateless_uniform([3], seed, 0, 2 * choices, tf.int32))
    image = tf.reshape(tf.slice(rows, [y // 2, x // 2 * 3], [height, width * 3]), [height, width, 3])
    if recipe.reader.flip:
        image = flip(image, 1, coin < choices)
    return tf.reshape(image, [height, width * 3])
