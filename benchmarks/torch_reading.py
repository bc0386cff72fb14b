"""`torch_loader` on the CPU against Model Garden, decoding alone, and a torchvision DataLoader. Batch 8."""

from benchmarks import peers, ssd
from benchmarks.children import contenders_in
from benchmarks.corpus import Corpus
from benchmarks.measure import interleaved, speed_row
from benchmarks.reading import IMAGES, model_garden, turn_of


def run(corpus: Corpus, rounds: int) -> None:
    peers.require("torch", "model_garden")
    source, ssd_out = ssd.source_and_dataset(corpus)
    kept = corpus.dataset("kept", source)
    with contenders_in("benchmarks.torch_turns", [source, kept, ssd_out], peers.torch_environment()) as in_torch:
        garden = turn_of(model_garden(corpus.records("reading", corpus.cycle(IMAGES))), 12)
        costs = interleaved(in_torch | {"garden": garden}, rounds)
    for measure, our_name, other_name in (
        ("compact reading against Model Garden", "compact", "garden"),
        ("compact reading against decoding the same JPEGs alone", "compact", "decoding"),
        ("fully expanded on the host, float32, against Model Garden", "expanded", "garden"),
        ("ssd300, compact, against a torchvision DataLoader", "ssd_compact", "torchvision"),
        ("ssd300, expanded, against a torchvision DataLoader", "ssd_expanded", "torchvision"),
    ):
        speed_row(f"PyTorch: {measure}", costs[our_name], costs[other_name])
