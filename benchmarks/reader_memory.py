"""The readers' peak memory above their framework's own. Each is measured in a process of its own."""

from benchmarks import peers
from benchmarks.corpus import Corpus
from benchmarks.host_cost import IMAGES
from benchmarks.measure import python, ratio_row, row

MANY = 8 * IMAGES


def run(corpus: Corpus, rounds: int) -> None:
    peers.require("torch")
    source = corpus.source("reading", corpus.cycle(IMAGES))
    kept, blocks = corpus.dataset("kept", source), corpus.dataset("blocks", source, {"image.codec": "blocks"})
    for codec, out in (("JPEG", kept), ("blocks", blocks)):
        for method in ("batches", "dataset"):
            peak = float(python("-m", "benchmarks.probes", "reader_memory", out, method))
            row(f"tf.data: peak memory of `{method}` above TensorFlow's own, {codec}", f"{peak:.0f} MB")

    printed = python("-m", "benchmarks.probes", "torch_memory", kept, env=peers.torch_environment())
    for form, peak in zip(("compact", "expanded, with `Mosaic`"), map(float, printed.split()), strict=True):
        row(f"PyTorch: peak memory above PyTorch's own, {form}", f"{peak:.0f} MB")

    outs = (
        corpus.dataset("yolo-many", corpus.source(f"source-{MANY}", corpus.cycle(MANY)), recipe="yolo"),
        corpus.dataset("yolo", source, recipe="yolo"),
    )
    large, small = (
        float(python("-m", "benchmarks.probes", "augmented_memory", out, MANY, env=peers.torch_environment()))
        for out in outs
    )
    ratio_row(f"yolo: peak memory above PyTorch's own, {MANY:,} images against {IMAGES:,}", large, small, "MB")
