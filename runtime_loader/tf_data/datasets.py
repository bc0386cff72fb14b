"""Puts together the tf.data pipelines of `Data.batches` and `Data.dataset`."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import tensorflow as tf

from runtime_loader.allocator import keep_freed_pages
from runtime_loader.expansion.expand import Expand
from runtime_loader.format.canvas import Size
from runtime_loader.reading.options import Rank, ReadOptions
from runtime_loader.reading.selection import Selection
from runtime_loader.tf_data import blocks, compact, host_expansion, order, windows
from runtime_loader.tf_data.delivery import BATCHES_AHEAD, PrefetchedToDevice
from runtime_loader.tf_data.epochs import Passes
from runtime_loader.tf_data.names import NamesForPython

if TYPE_CHECKING:
    from runtime_loader.augmentation.augmenter import Augmenter

# No code below branches on a tensor, and AutoGraph's rewriting of it would cost seconds.
_without_autograph = tf.autograph.experimental.do_not_convert


class _OnHost(NamedTuple):
    """Compact batches, the counter of the passes over them, and the canvases that they can have."""

    batches: tf.data.Dataset
    passes: Passes
    canvases: list[Size]


def rank_of(context: tf.distribute.InputContext | None) -> Rank | None:
    """Returns the share of a split that a strategy's context stands for."""
    if context is None:
        return None
    workers = context.num_input_pipelines
    return Rank(context.input_pipeline_id, workers, max(1, context.num_replicas_in_sync // workers))


@_without_autograph
def compact_batches(
    selection: Selection, options: ReadOptions, augmenter: Augmenter | None, device: str | None
) -> tf.data.Dataset:
    """Returns compact batches. A Python loop gets them on `device`, which may be "auto", or None for the host."""
    # On a CPU, `expand` resizes many times more slowly than the reader does.
    resizes = device == "auto" and not any(tf.config.list_logical_devices(kind) for kind in ("GPU", "TPU"))
    if device == "auto":
        stays_on_host = options.names or options.rank or tf.distribute.has_strategy()
        gpus = [] if stays_on_host else tf.config.list_logical_devices("GPU")
        device = gpus[0].name if gpus else None
    elif device and options.names:
        raise ValueError("File names cannot go to a device. Leave out names=True, or pass device=None.")
    keep_freed_pages()
    batches, passes, _ = _on_host(selection, options, augmenter, for_expanding=False, resizes=resizes)
    on_host = passes.counted(batches)
    return PrefetchedToDevice(on_host, passes.counted(batches, BATCHES_AHEAD), device) if device else on_host


@_without_autograph
def expanded_batches(
    selection: Selection,
    options: ReadOptions,
    augmenter: Augmenter | None,
    expand: Expand,
    *,
    names_were_asked_for: bool,
) -> tf.data.Dataset:
    """Returns (images, targets), expanded on the host. Names that nobody asked for are kept away from XLA."""
    batches, passes, canvases = _on_host(selection, options, augmenter, for_expanding=True, resizes=True)
    all_full = options.epochs is None or options.drop_remainder
    expanded = passes.counted(host_expansion.expanded(batches, expand, canvases, all_full=all_full))
    return NamesForPython(expanded) if options.names and not names_were_asked_for else expanded


def _on_host(
    selection: Selection, options: ReadOptions, augmenter: Augmenter | None, *, for_expanding: bool, resizes: bool
) -> _OnHost:
    """Stored views are read by TensorFlow's own operations, so that the dataset can be sent to another process.

    Unless `resizes` is set, training leaves it to `expand` to resize those views.
    """
    if augmenter:
        from runtime_loader.tf_data.augmented import AugmentedBatches

        augmented = AugmentedBatches(selection, options, augmenter, draws=for_expanding)
        (batches, passes), canvases = augmented.dataset(), augmented.canvases
    else:
        recipe, canvases = selection.manifest.recipe, selection.used_canvases
        is_blocks, batcher = recipe.image.codec == "blocks", compact.Batcher
        if is_blocks:
            batcher = blocks.BlocksBatcher
        elif recipe.task == "detection" and recipe.resampled and options.training and not resizes:
            batcher = windows.WindowsBatcher
        # With nothing to decode or expand here, a single thread that reads the records would set the pace.
        slots, passes = order.slots(selection, options, parallel_reads=is_blocks and not for_expanding)
        batches = batcher(selection, options).batches(slots)

    tf_options = tf.data.Options()
    tf_options.deterministic = True
    # On TensorFlow's shared threads, a model's own steps would queue behind decoding. A size of 0 means all cores.
    tf_options.threading.private_threadpool_size = max(tf.config.threading.get_inter_op_parallelism_threads(), 0)
    # Every step has a fixed number of threads, so timing each element would buy nothing.
    tf_options.autotune.enabled = False
    # Sharding by file, which tf.distribute would try first, loses examples when shards are few.
    tf_options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.DATA
    return _OnHost(batches.with_options(tf_options).prefetch(BATCHES_AHEAD), passes, canvases)
