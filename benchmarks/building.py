"""The build's speed. Each job is timed on few images and on many, so that the difference leaves out start-up."""

import importlib
import shutil
from collections.abc import Callable
from functools import partial
from pathlib import Path

import beam_pipeline
from benchmarks.corpus import Corpus, Photo
from benchmarks.measure import Cost, interleaved, speed_row, timed
from benchmarks.textbook import bare_pool, textbook_job

FEW, MANY, MANY_FOR_TEXTBOOK = 100, 4100, 700


def run(corpus: Corpus, rounds: int) -> None:
    out = corpus.scratch / "built"

    def ours(photos: list[Photo], out: Path, workers: int | None = None, reencode: bool = False) -> None:
        recipe = beam_pipeline.load_recipe("retinanet", {"image.reencode": reencode})
        beam_pipeline.build(corpus.source(f"source-{len(photos)}", photos), out, recipe, workers=workers)

    def fresh(work: Callable[[], object]) -> Cost:
        shutil.rmtree(out, ignore_errors=True)
        return timed(work)

    def per_image(job: Callable[[list[Photo], Path], None], many: int = MANY) -> Cost:
        few_cost, many_cost = (fresh(partial(job, corpus.cycle(count), out)) for count in (FEW, many))
        return many_cost.beyond(few_cost, many - FEW)

    for count in (FEW, MANY):
        corpus.source(f"source-{count}", corpus.cycle(count))
    # Otherwise each build would load TensorFlow in a new process. Only the short build would wait for that, which
    # would make the difference too small.
    importlib.import_module("tensorflow_transform")
    fresh(partial(ours, corpus.cycle(10), out))  # The first build in a process loads the rest.
    contenders: dict[str, Callable[[], Cost]] = {
        "kept": partial(per_image, ours),
        "reencoded": partial(per_image, partial(ours, reencode=True)),
        "pool": partial(per_image, bare_pool),
        "one worker": partial(per_image, partial(ours, workers=1)),
        "pool of one": partial(per_image, partial(bare_pool, workers=1)),
    }
    costs = interleaved(contenders, rounds)
    costs["textbook"] = per_image(textbook_job, MANY_FOR_TEXTBOOK)  # It is slow, and far enough behind for one turn.
    speed_row("The build, per image, against the textbook Beam job", costs["kept"], costs["textbook"])
    speed_row("The same, re-encoding every image", costs["reencoded"], costs["textbook"])
    speed_row("The build, re-encoding, against a bare process pool", costs["reencoded"], costs["pool"])
    speed_row("The build on all cores against one worker", costs["kept"], costs["one worker"])
    speed_row("The ceiling: the bare pool on all cores against one process", costs["pool"], costs["pool of one"])
