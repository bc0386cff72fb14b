"""Which record goes into which batch. Everything here works on serialised records, so skipping them is cheap."""

import math
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from runtime_loader.cores import cores
from runtime_loader.format import keys
from runtime_loader.reading import balance
from runtime_loader.reading.options import Rank, ReadOptions
from runtime_loader.reading.order import Order
from runtime_loader.reading.selection import Selection
from runtime_loader.reading.table import RecordTable
from runtime_loader.tf_data import pieces, raw_ops, records, streamed
from runtime_loader.tf_data.epochs import Number, Passes, common_steps

SHUFFLE_BYTES = 48 << 20
BUFFERED_RECORD_BYTES = 32 << 10
LARGE_RECORDS_AHEAD = 8
NUMBERS_AT_ONCE = 4096
MAX_READING_THREADS = 4
STREAMED_BYTES_AHEAD = 12 << 20  # These are decoded while the next epoch's first requests are under way.
EPOCH_SPAN = 1 << 36  # This keeps the slot numbers of different epochs apart.


class SlotTensors(NamedTuple):
    """What the rows of a batch show. Each tensor is [B]."""

    record: tf.Tensor  # A serialised tf.train.Example.
    epoch: tf.Tensor  # This int64 chooses the view. Each further copy that `balance` makes adds one.
    valid: tf.Tensor  # This is false if the row only pads the batch.
    number: tf.Tensor  # This int64 is unique among all ranks' slots. It seeds what is random at each read.

    @classmethod
    def of(cls, index: tf.Tensor, row: tuple[tf.Tensor, tf.Tensor, tf.Tensor], rank: Rank) -> "SlotTensors":
        """Takes a batch of the elements of `slots`."""
        return cls(*row, row[1] * EPOCH_SPAN + index * rank.count + rank.index)


def slots(
    selection: Selection, options: ReadOptions, *, parallel_reads: bool = False
) -> tuple[tf.data.Dataset, Passes]:
    """Returns this rank's rows as (index, (record, epoch, valid)), and the counter of the passes over them.

    Each run of `batch_size` rows is a batch on one canvas. `parallel_reads` reads local shards on several threads,
    which pays only if no image is decoded afterwards.
    """
    rank, canvases = options.rank or Rank(), len(selection.used_canvases)
    size, rows_per_step = options.batch_size, options.batch_size * rank.replicas
    stream = _RecordStream(selection, options, parallel_reads)
    if stream.total < rank.count and options.epochs is None:
        raise ValueError(f"The images ({stream.total}) are fewer than the workers ({rank.count}). Use fewer workers.")
    common = None if options.epochs is None else common_steps(stream.total, canvases, options)
    if options.drop_remainder and common is not None and common < 1:
        _check_one_batch_is_full(stream, canvases, options)
    # A single replica on several canvases needs no common length, and only the indexes can tell its own.
    length = common if canvases == 1 or rank.count * rank.replicas > 1 else None

    def whole_batch(_: tf.Tensor, rows: tf.data.Dataset) -> tf.data.Dataset:
        if options.drop_remainder:
            return rows.batch(size, drop_remainder=True).unbatch()
        return rows.concatenate(_padding_rows(rows.map(lambda record, *_: record))).take(size)

    def one_pass(epoch: Number, step: Number) -> tf.data.Dataset:
        rows_done, rows_per_epoch = step * rows_per_step, max(stream.stop - stream.start, 1)
        end = tf.int64.max if options.epochs is None else epoch + options.epochs
        if canvases == 1:
            rows = stream.rows(epoch + rows_done // rows_per_epoch, end).skip(rows_done % rows_per_epoch)
        else:
            rows = stream.rows(epoch, end).group_by_window(_canvas_of, whole_batch, size).skip(rows_done)
        if length is not None:
            rows = rows.concatenate(_padding_rows(stream.first_record())).take(length * rows_per_step - rows_done)
        return rows.enumerate(rows_done)

    stated = length
    if length is None and options.epochs is not None and options.step:
        # Keras would take the length of the short first pass for that of all. With `balance`, it varies.
        most = common_steps(stream.total, canvases, replace(options, drop_remainder=False))
        stated = most if options.balance else stream.steps_by_canvas(0)
    passes = Passes(options, lambda epoch: length or stream.steps_by_canvas(epoch), fewest_steps=common, length=stated)
    return passes.read(one_pass), passes


def _padding_rows(real: tf.data.Dataset) -> tf.data.Dataset:
    """Returns endless padding rows. They hold a real record, so that decoding needs no special case."""
    return real.take(1).flat_map(
        lambda record: tf.data.Dataset.from_tensors((record, tf.zeros([], tf.int64), False)).repeat()
    )


def _check_one_batch_is_full(stream: "_RecordStream", canvases: int, options: ReadOptions) -> None:
    """Raises a ValueError if there is no full batch. On several canvases, only the indexes can tell."""
    assert options.epochs is not None
    rank = options.rank or Rank()
    replicas = rank.count * rank.replicas
    if canvases > 1 and replicas == 1 and stream.most_on_one_canvas() * options.epochs >= options.batch_size:
        return
    shared = f" for each of {replicas} replicas" if replicas > 1 else ""
    spread = f" on {canvases} canvases" if canvases > 1 else ""
    raise ValueError(
        f"The images ({stream.total:,}){spread} do not fill a batch of {options.batch_size:,}{shared}, so "
        "drop_remainder=True leaves none. Use a smaller batch_size, or drop_remainder=False."
    )


def _canvas_of(record: tf.Tensor, *_: tf.Tensor) -> tf.Tensor:
    return tf.io.parse_single_example(record, {keys.CANVAS: tf.io.FixedLenFeature([], tf.int64)})[keys.CANVAS]


class _RecordStream:
    """This rank's records, epoch after epoch.

    Each epoch joins the pieces of the shards into `total` rows, and this rank takes those from `start` to `stop`.
    """

    def __init__(self, selection: Selection, options: ReadOptions, parallel_reads: bool) -> None:
        folder, shards, rank = selection.folder, selection.shards, options.rank or Rank()
        self._selection, self._folder, self._options, self._parallel_reads = selection, folder, options, parallel_reads
        self._paths = [folder.paths(shard.file) for shard in shards]
        stored = sum(shard.records for shard in shards)
        taken = len(self._table) if selection.subset else stored
        self._factors = None if options.balance is None else balance.repeat_factors(self._table, options.balance)
        self.total = taken if self._factors is None else balance.epoch_size(self._factors)
        self.start, self.stop = (self.total * one // rank.count for one in (rank.index, rank.index + 1))

        record_bytes = sum(shard.bytes for shard in shards) / stored
        self._buffer_rows = max(1, int(SHUFFLE_BYTES / record_bytes))
        self._remote = "://" in folder.path
        self._streamed_rows_ahead = max(1, min(int(STREAMED_BYTES_AHEAD / record_bytes), self.stop - self.start))
        # A buffer saves system calls on small records, and would only copy the others once more.
        self._read_bytes = records.READ_BYTES if self._remote or record_bytes < BUFFERED_RECORD_BYTES else 0
        # Large records get one thread of their own. With one per shard, the allocator holds hundreds of megabytes.
        self._large_and_local = record_bytes > 2 * records.READ_BYTES and not self._remote
        # All workers must choose the same pieces, so the choice goes by the largest share.
        if selection.subset:
            self._pieces = pieces.of_subset(self._table, pieces.MAX_OPEN if options.training else 1)
        elif options.training and self._buffer_rows < math.ceil(self.total / rank.count):
            self._pieces = pieces.for_shuffling(shards, rank.count, self._buffer_rows, lambda: self._table)
        else:
            self._pieces = pieces.whole_shards(shards, pieces.MAX_OPEN if options.training else 1)

    @cached_property
    def _table(self) -> RecordTable:
        return self._selection.read_table()

    def most_on_one_canvas(self) -> float:
        return float(np.bincount(self._table.canvases, self._factors).max())

    def steps_by_canvas(self, first_epoch: int) -> int:
        """Returns the steps of a single replica in a finite pass, where each canvas has batches of its own."""
        return Order(self._options, self._table.canvases, self._factors).steps(first_epoch)

    def first_record(self) -> tf.data.Dataset:
        if self._folder.is_streamed:
            return streamed.read(self._table, tf.zeros([1], tf.int64))
        return tf.data.Dataset.from_tensors(list(self._paths[self._pieces.shard_numbers[0]])).flat_map(
            lambda paths: records.read(paths, self._pieces.offsets[0], 0, 1, records.READ_BYTES)
        )

    def rows(self, first_epoch: Number, end_epoch: Number) -> tf.data.Dataset:
        """Returns (record, epoch, True) for each row of these epochs, without `end_epoch`."""
        rows = tf.data.Dataset.range(first_epoch, end_epoch).flat_map(self._one_epoch)
        if self._folder.is_streamed:
            return rows.prefetch(self._streamed_rows_ahead)
        return rows.prefetch(LARGE_RECORDS_AHEAD) if self._large_and_local else rows

    def _one_epoch(self, epoch: tf.Tensor) -> tf.data.Dataset:
        shard_numbers, offsets, counts, open_at_once = self._pieces
        paths, ends = tf.constant(self._paths), np.cumsum(counts)
        copies = self._copies(epoch)
        # Each piece's number of rows in this epoch.
        sizes = counts if copies is None else tf.math.segment_sum(copies, np.repeat(np.arange(len(counts)), counts))

        def piece_rows(piece: tf.Tensor, first: tf.Tensor, last: tf.Tensor) -> tf.data.Dataset:
            shard, offset, count, end = (tf.gather(column, piece) for column in (shard_numbers, offsets, counts, ends))

            def stored(first: int | tf.Tensor, last: tf.Tensor) -> tf.data.Dataset:
                if self._folder.is_streamed:  # The records are fetched later, once their order is known.
                    return tf.data.Dataset.range(end - count + first, end - count + last)
                return records.read(paths[shard], offset, first, last, self._read_bytes)

            if copies is None:
                return stored(first, last)
            counted = tf.data.Dataset.zip(
                stored(0, count), tf.data.Dataset.from_tensor_slices(copies[end - count : end])
            )
            return counted.flat_map(repeated).take(last).skip(first)

        def repeated(record: tf.Tensor, count: tf.Tensor) -> tf.data.Dataset:
            again = tf.data.Dataset.from_tensors(record).repeat()
            return tf.data.Dataset.zip(again, tf.data.Dataset.range(epoch, epoch + count))

        seed, order = tf.stack([tf.constant(self._options.seed, tf.int64), epoch + 1]), tf.range(len(counts))
        if self._options.training:
            order = tf.argsort(tf.random.stateless_uniform([len(counts)], seed), stable=True)
        sizes = tf.gather(sizes, order)
        before = tf.cumsum(sizes, exclusive=True)
        first, last = tf.maximum(self.start - before, 0), tf.minimum(self.stop - before, sizes)
        own = tf.data.Dataset.from_tensor_slices(tuple(part[first < last] for part in (order, first, last)))
        rows = own.interleave(piece_rows, open_at_once, num_parallel_calls=self._reading_threads(open_at_once))
        if self._folder.is_streamed:
            # A single batch of the whole epoch would first hold a tensor for each number, of hundreds of bytes.
            rows = rows.batch(NUMBERS_AT_ONCE).rebatch(max(1, self.stop - self.start)).flat_map(self._fetch)
        if self._options.training:
            rows = raw_ops.shuffle(rows, max(1, min(self.stop - self.start, self._buffer_rows)), seed)
        if copies is not None:
            return rows.map(lambda record, view_epoch: (record, view_epoch, True))
        # A map would call a function for each record, which takes longer than reading it.
        return tf.data.Dataset.zip(rows, *(tf.data.Dataset.from_tensors(value).repeat() for value in (epoch, True)))

    def _reading_threads(self, open_at_once: int) -> int | None:
        if self._remote:
            return None if self._folder.is_streamed else open_at_once
        if self._parallel_reads and not self._large_and_local:
            return min(cores(), open_at_once, MAX_READING_THREADS)
        return None

    def _fetch(self, numbers: tf.Tensor, *view_epochs: tf.Tensor) -> tf.data.Dataset:
        rows = streamed.read(self._table, numbers)
        return tf.data.Dataset.zip(rows, tf.data.Dataset.from_tensor_slices(view_epochs[0])) if view_epochs else rows

    def _copies(self, epoch: tf.Tensor) -> tf.Tensor | None:
        """[N] int64: how often each record comes in this epoch, as in the NumPy reader. None without `balance`."""
        factors, seed = self._factors, self._options.seed
        if factors is None:
            return None
        copies = tf.numpy_function(lambda epoch: balance.repeats(factors, seed, int(epoch)), [epoch], tf.int64, False)
        return tf.ensure_shape(copies, factors.shape)
