"""The `blocks` codec against Model Garden and against JPEG, in the setting of reading.py."""

import shutil
import statistics
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cv2
import tensorflow as tf

import beam_pipeline
import runtime_loader
from benchmarks.corpus import Corpus
from benchmarks.measure import Cost, interleaved, ratio_row, row, speed_row, timed, wait_until_idle
from benchmarks.reading import (
    BATCH,
    GARDEN_PREFETCHED_BATCHES,
    IMAGES,
    JITTER,
    compact,
    expanded,
    model_garden,
    turn_of,
)
from runtime_loader.format.plain import JsonObject

BLOCKS: JsonObject = {"image.codec": "blocks"}
JPEG: JsonObject = {"image.reencode": True}
JITTERED = {"views.count": 16, "views.scale_jitter": JITTER}
FEW, MANY = 100, 3100
BUILD_ROUNDS = 3
EXPANSIONS = 5


def run(corpus: Corpus, rounds: int) -> None:
    _building(corpus, min(rounds, BUILD_ROUNDS))
    _quality(corpus)
    _reading(corpus, rounds)


def _building(corpus: Corpus, rounds: int) -> None:
    """Times few images and many, so that the difference leaves out start-up."""
    out, sources = corpus.scratch / "built", [corpus.source(f"source-{n}", corpus.cycle(n)) for n in (FEW, MANY)]

    def build(source: Path, changes: JsonObject) -> Cost:
        shutil.rmtree(out, ignore_errors=True)
        return timed(lambda: beam_pipeline.build(source, out, beam_pipeline.load_recipe("retinanet", changes)))

    def per_image(changes: JsonObject) -> Cost:
        few, many = (build(source, changes) for source in sources)
        return many.beyond(few, MANY - FEW)

    build(sources[0], JPEG)  # The first build in a process also imports the job.
    costs = interleaved({"blocks": partial(per_image, BLOCKS), "jpeg": partial(per_image, JPEG)}, rounds)
    wall, cpu = (ours / other for ours, other in zip(costs["blocks"], costs["jpeg"], strict=True))
    measure = "Blocks: the build, per image, against JPEG re-encoded"
    row(measure, costs["blocks"], costs["jpeg"], f"{wall:.3g}x ({cpu:.3g}x CPU)")


def _quality(corpus: Corpus) -> None:
    """Compares each codec's pixels, as the reader gives them, with those of a lossless dataset."""
    source = corpus.source("each-once", corpus.photos)
    codecs = {"raw": {"image.codec": "raw"}, "blocks": BLOCKS, "jpeg": JPEG}
    outs = {name: corpus.dataset(f"each-once-{name}", source, changes) for name, changes in codecs.items()}
    images = {
        name: {example["name"]: example["image"] for example in runtime_loader.load(out).examples()}
        for name, out in outs.items()
    }
    ours, other = (
        [cv2.PSNR(image, images["raw"][key]) for key, image in images[name].items()] for name in ("blocks", "jpeg")
    )
    gap = statistics.median(ours) - statistics.median(other)
    blocks, jpeg = (f"{statistics.median(values):.1f} dB (least {min(values):.1f})" for values in (ours, other))
    row("Blocks: median PSNR against JPEG at quality 95", blocks, jpeg, f"{gap:+.2f} dB")
    sizes = (sum(shard.stat().st_size for shard in outs[name].glob("*.tfrecord")) for name in ("blocks", "jpeg"))
    large, small = (size / len(corpus.photos) / 1000 for size in sizes)
    ratio_row("Blocks: shard size per image against the same", large, small, "KB")


def _reading(corpus: Corpus, rounds: int) -> None:
    photos = corpus.cycle(IMAGES)
    source, records = corpus.source("reading", photos), corpus.records("reading", photos)
    plain = corpus.dataset("blocks", source, BLOCKS)
    jittered = corpus.dataset("blocks-jittered", source, BLOCKS | JITTERED)
    kept = corpus.dataset("kept", source)
    longer = corpus.dataset("blocks-many", corpus.source(f"source-{MANY}", corpus.cycle(MANY)), BLOCKS)

    contenders = {
        "plain": turn_of(compact(plain), 5 * IMAGES // BATCH),
        "longer": turn_of(compact(longer), MANY // BATCH),
        "jittered": turn_of(compact(jittered), 5 * IMAGES // BATCH),
        "expanded": turn_of(expanded(plain), 24),
        "expanded_jittered": turn_of(expanded(jittered), 12),
        "jpeg": turn_of(compact(kept), IMAGES // BATCH),
        "garden": turn_of(model_garden(records), 12, GARDEN_PREFETCHED_BATCHES),
        "garden_jittered": turn_of(model_garden(records, JITTER), 12, GARDEN_PREFETCHED_BATCHES),
        "expand": _expanding(plain),
        "expand_jittered": _expanding(jittered),
        "expand_jpeg": _expanding(kept),
    }
    costs = interleaved(contenders, rounds)

    device = "GPU" if tf.config.list_logical_devices("GPU") else "CPU"
    for measure, our_name, other_name in (
        ("Blocks, compact, against Model Garden", "plain", "garden"),
        ("The same, with scale jitter", "jittered", "garden_jittered"),
        (f"Blocks, compact, in epochs of {MANY:,} images and not {IMAGES}", "longer", "garden"),
        (f"What that leaves to `expand`, under XLA on the {device}, against JPEG's", "expand", "expand_jpeg"),
        ("The same, with scale jitter", "expand_jittered", "expand_jpeg"),
        ("Blocks, compact, against compact JPEGs", "plain", "jpeg"),
        ("Blocks, fully expanded on the host, against Model Garden", "expanded", "garden"),
        ("The same, with scale jitter", "expanded_jittered", "garden_jittered"),
    ):
        speed_row(measure, costs[our_name], costs[other_name])


def _expanding(out: Path) -> Callable[[], Cost]:
    batch = next(iter(runtime_loader.load(out).batches("train", BATCH, training=True)))
    expand = tf.function(runtime_loader.load(out).expand, jit_compile=True)

    def several_times() -> None:
        for _ in range(EXPANSIONS):
            expand(batch)
        tf.test.experimental.sync_devices()

    def turn() -> Cost:
        wait_until_idle()
        return timed(several_times, EXPANSIONS * BATCH)

    several_times()
    return turn
