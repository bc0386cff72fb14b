"""Prints every speed and memory figure as a Markdown table: python -m benchmarks COCO_FOLDER"""

import argparse
import importlib
import os
import tempfile
from pathlib import Path

from benchmarks.corpus import Corpus
from benchmarks.measure import print_header

# The build's sections come first, so that the reader's buffers are not in memory beside them.
# The number is a section's rounds. A section with short turns has more of them.
SECTIONS = {
    "matching": 5,
    "oriented_matching": 3,
    "starting": 3,
    "waiting": 3,
    "building": 3,
    "copies": 3,
    "tiling": 1,
    "threshold": 1,
    "updating": 1,
    "cloud": 1,
    "reading": 5,
    "blocks": 5,
    "ssd": 5,
    "torch_reading": 5,
    "yolo": 5,
    "rt_detr": 3,
    "oriented_reading": 9,
    "reader_memory": 1,
    "masks": 3,
    "cloud_reading": 2,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("coco", type=Path, help="COCO photos in the official layout; 100 of each split are used")
    parser.add_argument("--only", nargs="+", choices=SECTIONS, default=SECTIONS)
    parser.add_argument("--rounds", type=int, help="turns for each contender; the median counts")
    parser.add_argument("--scratch", type=Path, help="a folder that keeps the datasets for the next run")
    arguments = parser.parse_args()
    os.environ.update(NO_GCE_CHECK="true", AWS_EC2_METADATA_DISABLED="true", TF_CPP_MIN_LOG_LEVEL="3")
    print_header()
    with tempfile.TemporaryDirectory(prefix="anchorbeam-benchmark-") as temporary:
        scratch = (arguments.scratch or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        corpus = Corpus(arguments.coco, scratch)
        for section in arguments.only:
            importlib.import_module(f"benchmarks.{section}").run(corpus, arguments.rounds or SECTIONS[section])


if __name__ == "__main__":
    main()
