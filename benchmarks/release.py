"""Compares the working tree with an earlier commit, side by side: python -m benchmarks.release COCO_FOLDER

It times builds, an update, compact reading in PyTorch, and several kinds of reading in tf.data.
Each side builds its own dataset with its own code, and reads that one. A ratio above 1x means that today is faster.
"""

import argparse
import contextlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.children import contenders_in
from benchmarks.corpus import Corpus, rewrite_one_percent
from benchmarks.measure import Cost, interleaved, print_header, python, speed_row, timed

RELEASED_COMMIT = "fd29de1"
FULL_IMAGES, FULL_ROUNDS = 5100, 5
SHORT_IMAGES, SHORT_ROUNDS = 1600, 3
FEW_IMAGES = 100
STORED_IMAGES = 400  # as in the benchmarks `reading` and `blocks`
STORED_ROWS = {
    "jpeg/batches": "JPEG, compact",
    "jpeg_jittered/batches": "JPEG with scale jitter, compact",
    "jpeg_jittered/dataset": "JPEG with scale jitter, expanded on the host",
    "blocks/batches": "blocks, compact",
    "blocks_jittered/batches": "blocks with scale jitter, compact",
}
READING_TURNS_PER_ROUND = 2  # They take seconds, so more of them are cheap.

Contender = Callable[[], Cost]


class Side:
    """One version of the code, with the folder that it builds into."""

    def __init__(self, code: Path, scratch: Path, extra_peers: tuple[str, ...] = ()) -> None:
        self.code, self.scratch, self.extra_peers = code, scratch, extra_peers

    def environment(self, *peer_names: str) -> dict[str, str]:
        """Returns the variables for a process that imports both packages from this side's code."""
        variables = peers.environment(*peer_names, *self.extra_peers)
        # Without PYTHONSAFEPATH, the working folder would come first, and both sides would run today's code.
        return variables | {"PYTHONPATH": f"{self.code}{os.pathsep}{variables['PYTHONPATH']}", "PYTHONSAFEPATH": "1"}

    def contenders(
        self, role: str, sources: list[Path], *peer_names: str
    ) -> contextlib.AbstractContextManager[dict[str, Contender]]:
        """Starts release_turns.py in one of its roles, and yields its contenders."""
        arguments = [role, self.code, self.scratch, *sources]
        return contenders_in("benchmarks.release_turns", arguments, self.environment(*peer_names))

    def build(self, source: Path, *flags: str) -> Cost:
        """Times the whole command, with its imports."""
        command = "-m", "beam_pipeline", "build", source, self.scratch / source.name, *flags
        return timed(partial(python, *command, env=self.environment()))

    def first_build(self, source: Path, *flags: str) -> Cost:
        shutil.rmtree(self.scratch / source.name, ignore_errors=True)
        return self.build(source, *flags)

    def update(self, source: Path) -> Cost:
        rewrite_one_percent(source)
        return self.build(source)


def extract(commit: str, folder: Path) -> Path:
    """Copies both packages from a commit of this clone into a new folder, and returns the folder."""
    command = ["git", "archive", "--end-of-options", commit, "beam_pipeline", "runtime_loader"]
    archive = subprocess.run(command, cwd=peers.ROOT, capture_output=True)
    if archive.returncode:
        raise SystemExit(f"git cannot read the commit {commit}: {archive.stderr.decode().strip()}")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


def compare(corpus: Corpus, commit: str, images: int, rounds: int) -> None:
    """Prints the table. The cost of one more image is the difference between a build of few images and of `images`."""
    few = min(FEW_IMAGES, images // 2)
    sources = [corpus.source(f"source-{count}", corpus.cycle(count), polygons=True) for count in (few, images)]
    sources.append(corpus.source("reading", corpus.cycle(min(STORED_IMAGES, images))))
    today = Side(peers.ROOT, corpus.scratch / "today")
    earlier = Side(extract(commit, corpus.scratch / "code"), corpus.scratch / "earlier", ("release",))
    reading_rounds = READING_TURNS_PER_ROUND * rounds

    def print_row(measure: str, ours: Contender, theirs: Contender, rounds: int) -> None:
        speed_row(measure, *interleaved({"today": ours, "earlier": theirs}, rounds).values())

    print_header("Today", commit)
    with today.contenders("tensorflow", sources) as ours, earlier.contenders("tensorflow", sources) as theirs:
        turns = {"few": ours["few"], "their few": theirs["few"], "many": ours["many"], "their many": theirs["many"]}
        our_few, their_few, our_many, their_many = interleaved(turns, rounds).values()
        speed_row(f"A build of {few:,} images, imports apart", our_few, their_few)
        speed_row(f"A build of {images:,} images, imports apart", our_many, their_many)
        further = images - few
        speed_row("Each further image", our_many.beyond(our_few, further), their_many.beyond(their_few, further))
        print_row("Compact reading in tf.data, per image", ours["read"], theirs["read"], reading_rounds)
        for name, measure in STORED_ROWS.items():
            print_row(
                f"tf.data on {min(STORED_IMAGES, images)} images: {measure}", ours[name], theirs[name], reading_rounds
            )

    many, ten = sources[1], corpus.source("source-10", corpus.cycle(10))
    commands: dict[str, Callable[[Side], Cost]] = {
        "A build with nothing to do": lambda side: side.build(many),
        f"An update of 1% of {images:,} images": lambda side: side.update(many),
        "A build of 10 images": lambda side: side.first_build(ten),
        f"A build of {images:,} images with one worker": lambda side: side.first_build(many, "--workers", "1"),
    }
    for measure, command in commands.items():
        print_row(f"{measure}, as a whole command", partial(command, today), partial(command, earlier), rounds)

    with today.contenders("torch", sources, "torch") as ours, earlier.contenders("torch", sources, "torch") as theirs:
        print_row("Compact reading in PyTorch, per image", ours["read"], theirs["read"], reading_rounds)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.release", description=__doc__)
    parser.add_argument("coco", type=Path, help="COCO photos in the official layout; 100 of each split are used")
    parser.add_argument("--commit", default=RELEASED_COMMIT, help="any name that git knows (default: %(default)s)")
    parser.add_argument("--short", action="store_true", help=f"{SHORT_IMAGES:,} images and {SHORT_ROUNDS} rounds")
    parser.add_argument("--images", type=int, help=f"the size of the larger build (default: {FULL_IMAGES:,})")
    parser.add_argument("--rounds", type=int, help=f"turns for each side; the median counts (default: {FULL_ROUNDS})")
    arguments = parser.parse_args()
    images, rounds = (SHORT_IMAGES, SHORT_ROUNDS) if arguments.short else (FULL_IMAGES, FULL_ROUNDS)
    peers.require("release", "torch")
    os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")
    with tempfile.TemporaryDirectory(prefix="anchorbeam-benchmark-") as scratch:
        corpus = Corpus(arguments.coco, Path(scratch))
        compare(corpus, arguments.commit, arguments.images or images, arguments.rounds or rounds)


if __name__ == "__main__":
    main()
