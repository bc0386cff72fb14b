"""Every use of TensorFlow's raw ops and private names, each with the reason why the ordinary API does not serve.

tests/tf_data/test_raw_ops.py fails if a new TensorFlow changes what they rely on.
"""

from collections.abc import Callable
from functools import partial

import tensorflow as tf

# This is private to TensorFlow. A resource with this name is freed with its last handle, and is never shared.
ANONYMOUS_NAME = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"


def new_variable(spec: tf.TensorSpec) -> tf.Tensor:
    """The handle of a new variable whose values are not set. Each run of the graph makes another.

    Each iterator needs its own, for the buffers that `dataset` reuses. A tf.Variable can be made only once per
    function.
    """
    handle = tf.raw_ops.VarHandleOp(dtype=spec.dtype, shape=spec.shape, shared_name=ANONYMOUS_NAME)
    write_variable(handle, tf.raw_ops.Empty(shape=spec.shape, dtype=spec.dtype))
    return handle


def new_counter(start: tf.Tensor) -> tf.Tensor:
    """As `new_variable`, for an int64 that starts with a value. It holds an iterator's position in a shard."""
    handle = tf.raw_ops.VarHandleOp(dtype=tf.int64, shape=[], shared_name=ANONYMOUS_NAME)
    write_variable(handle, start)
    return handle


def count_one(handle: tf.Tensor) -> None:
    tf.raw_ops.AssignAddVariableOp(resource=handle, value=tf.constant(1, tf.int64))


def write_variable(handle: tf.Tensor, value: tf.Tensor) -> None:
    tf.raw_ops.AssignVariableOp(resource=handle, value=value)


def read_variable(handle: tf.Tensor, spec: tf.TensorSpec) -> tf.Tensor:
    value = tf.raw_ops.ReadVariableOp(resource=handle, dtype=spec.dtype)
    value.set_shape(spec.shape)
    return value


def shuffle(rows: tf.data.Dataset, buffer_size: int, seed: tf.Tensor) -> tf.data.Dataset:
    """Shuffles by a seed of two integers alone.

    Dataset.shuffle mixes in the global seed, and a resumed run must not depend on that.
    """
    options = {"buffer_size": buffer_size, "seed": seed[0], "seed2": seed[1], "reshuffle_each_iteration": False}
    return _applied(tf.raw_ops.ShuffleDataset, rows, **options)


def sleep(rows: tf.data.Dataset, seconds: tf.Tensor) -> tf.data.Dataset:
    """Waits before each element and before the end. The ordinary API can only wait in Python."""
    return _applied(tf.raw_ops.SleepDataset, rows, sleep_microseconds=tf.cast(seconds * 1e6, tf.int64))


def map_inline(rows: tf.data.Dataset, function: Callable[..., object], calls: int | None = None) -> tf.data.Dataset:
    """Dataset.map, with all ops run in turn on the calling thread. The function must have no branch or loop.

    Dataset.map hands them to other threads, and splits large ones among more, which costs more than it saves. With
    `calls`, that many elements are mapped at once, each on one thread, and the order is kept.
    """

    def on_tensors(*tensors: tf.Tensor) -> object:
        row = tf.nest.pack_sequence_as(rows.element_spec, tensors)
        return function(*row) if isinstance(row, tuple) else function(row)

    traced = tf.function(on_tensors, autograph=False).get_concrete_function(*tf.nest.flatten(rows.element_spec))
    gives = tf.nest.map_structure(lambda output: tf.TensorSpec(output.shape, output.dtype), traced.structured_outputs)
    options = {"use_inter_op_parallelism": False, "preserve_cardinality": True}
    op = tf.raw_ops.MapDataset
    if calls:
        op = partial(tf.raw_ops.ParallelMapDatasetV2, num_parallel_calls=calls, deterministic="true")
    mapped = _applied(op, rows, gives, f=traced, other_arguments=traced.captured_inputs, **options)
    return _applied(tf.raw_ops.MaxIntraOpParallelismDataset, mapped, max_intra_op_parallelism=1) if calls else mapped


def boxed(tensors: list[tf.Tensor]) -> tf.Tensor:
    """Returns a scalar that refers to the tensors. Batching such scalars copies no values, whatever their shapes.

    A tf.experimental.Optional cannot be batched.
    """
    return tf.raw_ops.OptionalFromValue(components=tensors)


def unboxed(box: tf.Tensor, specs: list[tf.TensorSpec]) -> list[tf.Tensor]:
    """Returns the tensors that a `boxed` scalar refers to."""
    types, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]
    return list(tf.raw_ops.OptionalGetValue(optional=box, output_types=types, output_shapes=shapes))


def either(condition: tf.Tensor, if_true: tf.Tensor, if_false: tf.Tensor) -> tf.Tensor:
    """Returns one of two tensors of the same rank, with no copy and no branch. tf.cond would hang `map_inline`."""
    box = tf.gather(tf.stack([boxed([if_false]), boxed([if_true])]), tf.cast(condition, tf.int32))
    return unboxed(box, [tf.TensorSpec([None] * if_true.shape.rank, if_true.dtype)])[0]


def resize_bilinear(images: tf.Tensor, size: tf.Tensor, *, half_pixel_centres: bool) -> tf.Tensor:
    """tf.image.resize always has half-pixel centres, and the function of TensorFlow 1 prints a warning."""
    return tf.raw_ops.ResizeBilinear(images=images, size=size, half_pixel_centers=half_pixel_centres)


def _applied(
    op: Callable[..., tf.Tensor], rows: tf.data.Dataset, element_spec: object = None, **options: object
) -> tf.data.Dataset:
    element_spec = rows.element_spec if element_spec is None else element_spec
    specs = tf.nest.flatten(element_spec)
    types, shapes = [spec.dtype for spec in specs], [spec.shape for spec in specs]
    variant = op(
        input_dataset=tf.data.experimental.to_variant(rows), output_types=types, output_shapes=shapes, **options
    )
    return tf.data.experimental.from_variant(variant, element_spec)


def tfrecords(path: tf.Tensor, offset: tf.Tensor, buffer_bytes: int) -> tf.data.Dataset:
    """A file's records from the one at byte `offset`. TFRecordDataset can only start at the first."""
    variant = tf.raw_ops.TFRecordDatasetV2(
        filenames=path, compression_type="", buffer_size=buffer_bytes, byte_offsets=offset
    )
    return tf.data.experimental.from_variant(variant, tf.TensorSpec([], tf.string))


@tf.function(autograph=False, reduce_retracing=True)
def image_summary(tag: tf.Tensor, images: tf.Tensor, max_images: int) -> tf.Tensor:
    """A serialised Summary of uint8 images. The op runs only in a graph.

    tf.summary.image needs the tensorboard package, which a training host may lack.
    """
    return tf.raw_ops.ImageSummary(tag=tag, tensor=images, max_images=max_images)
