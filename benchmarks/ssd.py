"""ssd300 against NVIDIA DALI's CPU pipeline and a torchvision DataLoader. All three resize, flip and match, no more."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial

import numpy as np

import runtime_loader
from benchmarks import peers
from benchmarks.corpus import Corpus
from benchmarks.measure import Cost, interleaved, speed_row
from benchmarks.reading import BATCH, IMAGES, compact, turn_of


def run(corpus: Corpus, rounds: int) -> None:
    source = corpus.source("reading", corpus.cycle(IMAGES))
    only_flip = {"views.count": 2, "views.crop": False, "views.zoom_out": False, "reader.colour": False}
    out = corpus.dataset("ssd", source, only_flip, "ssd300")
    data = runtime_loader.load(out)
    np.save(corpus.scratch / "ssd-anchors.npy", data.anchors)
    command = [sys.executable, "-m", "benchmarks.ssd_peers", str(source), str(corpus.scratch / "ssd-anchors.npy")]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=peers.torch_environment()) as child:

        def peer_turn(name: str) -> Cost:
            assert child.stdin and child.stdout
            print(name, file=child.stdin, flush=True)
            return Cost(*map(float, child.stdout.readline().split()))

        peer_turn("dali")  # waits until the child has loaded
        contenders: dict[str, Callable[[], Cost]] = {
            "compact": turn_of(compact(out), 100),
            "expanded": turn_of(data.dataset("train", BATCH, training=True, epochs=None), 100),
            **{name: partial(peer_turn, name) for name in ("dali", "torchvision")},
        }
        costs = interleaved(contenders, rounds)
    for form in ("compact", "expanded"):
        speed_row(f"ssd300, {form}, against DALI on the CPU", costs[form], costs["dali"], 1)
        speed_row(f"ssd300, {form}, against a torchvision DataLoader", costs[form], costs["torchvision"], 1)
