"""Follows the passes over a tf.data dataset inside its graph. reading/progress.py says what they mean."""

import math
from collections.abc import Callable
from typing import TypeAlias

import tensorflow as tf

from runtime_loader.reading.options import Rank, ReadOptions
from runtime_loader.reading.progress import Position, StepsInPass, run_is_over
from runtime_loader.tf_data import raw_ops

Number: TypeAlias = int | tf.Tensor


_DONE = 0  # The table's key for the passes that were read, or for the steps of a training without end.
_HAS_RESUMED = 1  # Its key for whether the pass with the left-out steps was read to its end.


class Passes:
    """Gives each new iterator its start. One that takes only a single batch is a look, and leaves the place as it is.

    After a finite pass that was left early comes the next one. Workers prefetch unevenly, so its rest would give them
    different numbers of steps. A later stage that prefetches can make a look seem such a pass. So `step` stays in force
    until a pass ends, and the look then moves a resumed run just as far as it moved the unbroken one.

    Args:
        steps: The number of steps in a pass, by its first epoch. It is called only to resume.
        fewest_steps: A number of steps that is at most 1 if a pass has only one, or None for a pass without end.
        length: The number of steps that the dataset states as its length, if any.
    """

    def __init__(
        self, options: ReadOptions, steps: StepsInPass, *, fewest_steps: int | None, length: int | None
    ) -> None:
        self._options, self._length, self._replicas = options, length, (options.rank or Rank()).replicas
        start = Position(0, options.step)
        self._first = first = start if run_is_over(options, steps) else start.settled(options, steps)
        self._first_steps = steps(first.epoch) - first.step if first.step and options.epochs else fewest_steps
        self._counts_steps = options.training and options.epochs is None
        # Such a pass is never asked for a second batch.
        self._counts_at_once = self._first_steps == 0 or (fewest_steps is not None and fewest_steps <= 1)
        self._table = None
        if options.training or options.step:
            with tf.init_scope(), tf.device("CPU:0"):  # A table is used because a strategy would mirror a variable.
                self._table = tf.lookup.experimental.MutableHashTable(
                    tf.int64, tf.int64, 0, experimental_is_anonymous=True
                )

    def read(self, one_pass: Callable[[Number, Number], tf.data.Dataset]) -> tf.data.Dataset:
        """Returns `one_pass(epoch, step)` for the position at which each iterator starts."""
        table, first = self._table, self._first
        if table is None:
            return one_pass(*first)

        def next_pass(_: tf.Tensor) -> tf.data.Dataset:
            done, has_resumed = tf.unstack(table.lookup(_keys()), 2)
            if self._counts_steps:
                return one_pass(first.epoch, first.step + done)
            at_once = [table.insert(_keys(), tf.stack([done + 1, 1]))] if self._counts_at_once else []
            with tf.control_dependencies(at_once):
                step = first.step * (1 - has_resumed)
            return one_pass(first.epoch + done * (self._options.epochs or 0), step)

        return tf.data.Dataset.range(1).flat_map(next_pass)

    def counted(self, batches: tf.data.Dataset, ahead: int = 0) -> tf.data.Dataset:
        """Returns `batches` with their length, and moves the place as they are taken.

        `ahead` is the number of batches that a later stage is known to prefetch.
        """
        if self._table is not None and not self._counts_at_once:
            marks = tf.data.Dataset.range(1).flat_map(lambda _: self._marks(ahead))
            # This takes a mark before each batch, so that asking past the end of a pass counts too.
            batches = tf.data.Dataset.choose_from_datasets([batches], marks, stop_on_empty_dataset=True)
            tf_options = tf.data.Options()
            tf_options.experimental_optimization.inject_prefetch = False  # It would take batches that nobody asked for.
            batches = batches.with_options(tf_options)
        return batches if self._length is None else _with_length(batches, self._length * self._replicas)

    def _marks(self, ahead: int) -> tf.data.Dataset:
        """Returns zeros without end. Taking one records that the iterator asks for one more batch."""
        table, look, end = self._table, 1 + ahead, None
        assert table is not None
        if self._first_steps is not None:
            end = self._first_steps * self._replicas
            look = max(1, min(look, end - 1))  # A whole pass must count as more than a look, however short it is.
        before = table.lookup(_keys())[_DONE]

        def mark(index: tf.Tensor) -> tf.Tensor:
            gain = (index + 1 - ahead) // self._replicas if self._counts_steps else 1
            done = tf.where(index < look, before, before + gain)
            has_resumed = tf.cast(index >= (look if end is None else max(look, end - 1)), tf.int64)
            now = tf.maximum(table.lookup(_keys()), tf.stack([done, has_resumed]))
            with tf.control_dependencies([table.insert(_keys(), now)]):
                return tf.zeros_like(index)

        return raw_ops.map_inline(tf.data.Dataset.range(tf.int64.max), mark)


def _keys() -> tf.Tensor:
    return tf.constant([_DONE, _HAS_RESUMED], tf.int64)


def _with_length(batches: tf.data.Dataset, length: int) -> tf.data.Dataset:
    """Returns `batches` with this length, though a resumed pass has fewer. Keras reads that many in every epoch."""
    nothing_without_end = batches.take(0).filter(lambda *_: False).repeat()
    return batches.concatenate(nothing_without_end).take(length)


def common_steps(total: int, canvases: int, options: ReadOptions) -> int:
    """Returns a number of steps that every rank can take, if an epoch has `total` images on this many canvases.

    Each further canvas may end in one more short batch.
    """
    assert options.epochs is not None
    rank = options.rank or Rank()
    if options.drop_remainder:
        fewest = total // rank.count * options.epochs // options.batch_size - (canvases - 1)
        return fewest // rank.replicas
    most = math.ceil(math.ceil(total / rank.count) * options.epochs / options.batch_size) + canvases - 1
    return math.ceil(most / rank.replicas)
