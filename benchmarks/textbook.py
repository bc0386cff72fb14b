"""What the build is compared with: the Beam job that one would write first, and bare pools of workers."""

import functools
import hashlib
import multiprocessing.pool
from pathlib import Path

import apache_beam as beam
import numpy as np
import simplejpeg
from apache_beam.options.pipeline_options import PipelineOptions

from beam_pipeline import load_recipe, runners
from beam_pipeline.records.imaging.resize import antialiased
from beam_pipeline.spec import anchors_of
from benchmarks.corpus import Photo
from benchmarks.matching import dense_match
from runtime_loader.cores import cores
from runtime_loader.matching.coder import deltas

RECIPE = load_recipe("retinanet")
WORKERS = cores()


def textbook_job(photos: list[Photo], out: Path) -> None:
    """TensorFlow's decode and resize, dense matching of one view, and dense targets stored."""
    pipeline = runners.local_pipeline(PipelineOptions([]), WORKERS)
    labelled = [(str(photo.path), photo.corners, [own["category_id"] for own in photo.annotations]) for photo in photos]
    _ = pipeline | beam.Create(labelled) | beam.Map(_dense_record) | beam.io.WriteToTFRecord(str(out / "train"))
    runners.run(pipeline)


@functools.cache
def _anchor_table() -> np.ndarray:
    return anchors_of(RECIPE)[0].table


def _dense_record(labelled: tuple) -> bytes:
    import tensorflow as tf

    path, boxes, labels = labelled
    image = tf.io.decode_jpeg(tf.io.read_file(path), 3)
    resized = tf.image.resize(image, [640, 640], preserve_aspect_ratio=True, antialias=True)
    boxes, anchors = boxes * np.float32(640 / max(image.shape)), _anchor_table()
    matches, coded = dense_match(anchors, boxes), np.zeros_like(anchors)
    assert RECIPE.matching
    coded[matches >= 0] = deltas(anchors[matches >= 0], boxes[matches[matches >= 0]], RECIPE.matching)
    values = {
        "image": tf.io.encode_jpeg(tf.cast(resized, tf.uint8), quality=95).numpy(),
        "classes": np.array([*labels, 0], np.int32)[matches].tobytes(),
        "deltas": coded.tobytes(),
    }
    features = {key: tf.train.Feature(bytes_list=tf.train.BytesList(value=[value])) for key, value in values.items()}
    return tf.train.Example(features=tf.train.Features(feature=features)).SerializeToString()


def bare_pool(photos: list[Photo], _out: Path, workers: int = WORKERS) -> None:
    """Decodes, resizes and encodes with the job's own libraries, and writes nothing."""
    with multiprocessing.get_context("spawn").Pool(workers) as pool:
        pool.map(_recode, [photo.path for photo in photos], chunksize=8)
        pool.close()
        pool.join()


def _recode(path: Path) -> int:
    pixels = simplejpeg.decode_jpeg(path.read_bytes())
    height, width = (round(side * 640 / max(pixels.shape)) for side in pixels.shape[:2])
    return len(simplejpeg.encode_jpeg(antialiased(pixels, (height, width)), 95, colorsubsampling="420"))


def bare_copy(out: Path) -> None:
    """The least that an update of every shard does: writes and hashes each anew, and then deletes the old."""
    with multiprocessing.pool.ThreadPool(WORKERS) as pool:
        shards = list(out.glob("*.tfrecord"))
        pool.map(_copy, shards, chunksize=1)
    for shard in shards:
        shard.unlink()


def _copy(shard: Path) -> None:
    sha256 = hashlib.sha256()
    with open(shard, "rb") as original, open(shard.with_suffix(".copy"), "wb") as copy:
        while chunk := original.read(1 << 20):
            copy.write(chunk)
            sha256.update(chunk)
