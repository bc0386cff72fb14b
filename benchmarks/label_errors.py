"""Are spoilt labels found as well as cleanlab finds them? python -m benchmarks.label_errors OUT RESULTS.json

Spoils 5% of a split's labels, and ranks its images by a detector's results. With N spoilt images, it counts those among
the first N of each ranking. `python -m examples.detector OUT --results RESULTS.json` makes such results.
"""

import argparse
import json
import statistics
import sys
from pathlib import Path

import numpy as np

import runtime_loader
from benchmarks import peers
from runtime_loader.format.plain import JsonObject
from runtime_loader.scoring.errors import outcomes, summary
from runtime_loader.scoring.similarity import xywh_to_xyxy

SHARE = 0.05
FAULTS = ("dropped", "moved", "swapped")
SHIFTS = (0.25, 0.75)  # A label moves by this share of its width and height.


def spoil(truth: JsonObject, faults: tuple[str, ...], seed: int) -> tuple[JsonObject, set[int]]:
    """Returns the truth with SHARE of its labels spoilt by these faults in turn, and the ids of their images."""
    random, labels = np.random.default_rng(seed), dict(enumerate(truth["annotations"]))
    spoilt = set()
    for number, index in enumerate(random.choice(len(labels), round(SHARE * len(labels)), replace=False)):
        label, fault = labels.pop(index), faults[number % len(faults)]
        spoilt.add(label["image_id"])
        if fault == "moved":
            box, angle = np.array(label["bbox"]), random.uniform(0, 2 * np.pi)
            box[:2] += box[2:] * random.uniform(*SHIFTS) * [np.cos(angle), np.sin(angle)]
            labels[index] = label | {"bbox": box.tolist()}
        elif fault == "swapped":
            others = [one["id"] for one in truth["categories"] if one["id"] != label["category_id"]]
            labels[index] = label | {"category_id": int(random.choice(others))}
    return truth | {"annotations": list(labels.values())}, spoilt


def our_ranking(truth: JsonObject, results: list[JsonObject]) -> list[int]:
    """Returns image ids in the order of their first suspect."""
    errors = summary.summarise(outcomes.compare(truth, results, "boxes"))
    return list(dict.fromkeys(one["image_id"] for one in errors["suspects"]))


def cleanlab_ranking(truth: JsonObject, results: list[JsonObject]) -> list[int]:
    """Returns image ids by cleanlab's label quality, with the lowest first."""
    from cleanlab.object_detection.rank import get_label_quality_scores

    ids, classes = ([one["id"] for one in truth[key]] for key in ("images", "categories"))
    labels, predictions = [], []
    for image_id in ids:
        own, found = ([one for one in some if one["image_id"] == image_id] for some in (truth["annotations"], results))
        numbers = np.array([classes.index(one["category_id"]) for one in own], int)
        labels.append({"bboxes": xywh_to_xyxy([one["bbox"] for one in own]), "labels": numbers})
        rows = np.column_stack([xywh_to_xyxy([one["bbox"] for one in found]), [one["score"] for one in found]])
        predictions.append([rows[[one["category_id"] == wanted for one in found]] for wanted in classes])
    quality = get_label_quality_scores(labels, predictions, verbose=False)
    return [ids[index] for index in np.argsort(quality, kind="stable")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", help="a dataset")
    parser.add_argument("results", type=Path, help="a detector's results on the split, from `coco_results`")
    parser.add_argument("--split", default="val")
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    peers.require("cleanlab")
    sys.path.append(str(peers.ROOT / ".peers" / "cleanlab"))
    clean = runtime_loader.load(arguments.out).coco_truth(arguments.split)
    results = json.loads(arguments.results.read_text())

    print(f"| Labels | Spoilt images, of {len(clean['images'])} | Ours | cleanlab | Seeds where ours is fewer |")
    print("|---|---|---|---|---|")
    for faults in (FAULTS, *((fault,) for fault in FAULTS)):
        rows = []
        for seed in range(arguments.seeds):
            truth, spoilt = spoil(clean, faults, seed)
            rankings = our_ranking(truth, results), cleanlab_ranking(truth, results)
            rows.append((len(spoilt), *(len(spoilt.intersection(ranking[: len(spoilt)])) for ranking in rankings)))
        means = " | ".join(f"{statistics.mean(column):.1f}" for column in zip(*rows, strict=True))
        print(f"| {', '.join(faults)} | {means} | {sum(ours < theirs for _, ours, theirs in rows)} of {len(rows)} |")


if __name__ == "__main__":
    main()
