"""A batch as a TensorBoard image summary."""

from typing import Any

import tensorflow as tf


def write_images(tag: str, images: tf.Tensor, targets: Any, step: int | None, max_images: int) -> tf.Tensor:
    images = tf.cast(images[:max_images], tf.float32)
    if images.shape[-1] != 3:
        images = tf.transpose(images, [0, 2, 3, 1])
    # Stretching each image's range undoes every normalisation well enough for the eye.
    images -= tf.reduce_min(images, [1, 2, 3], keepdims=True)
    images = tf.math.divide_no_nan(images, tf.reduce_max(images, [1, 2, 3], keepdims=True))
    if isinstance(targets, dict) and "boxes" in targets and "crowd" in targets:
        canvas = tf.cast(tf.tile(tf.shape(images)[1:3], [2]), tf.float32)
        boxes = tf.gather(targets["boxes"][:max_images], [1, 0, 3, 2], axis=2) / canvas
        boxes = tf.where(targets["labels"][:max_images, :, None] > 0, boxes, -1.0)
        images = tf.image.draw_bounding_boxes(images, boxes, [[0.0, 1.0, 0.0]])
    # tf.summary.image needs the tensorboard package, which a training host may lack. This is the op beneath it.
    summary = tf.raw_ops.ImageSummary(tag=tag, tensor=tf.cast(images * 255, tf.uint8), max_images=max_images)
    return tf.summary.experimental.write_raw_pb(summary, step=step)
