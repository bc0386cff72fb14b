"""Ranks the labels that are probably missing, misplaced or of the wrong class.

A suspect is a result that disagrees with the labels. It ranks high if the model, at that score and for that class,
seldom disagrees with them in that way. So the ranking needs no calibrated scores, and no threshold.
"""

import numpy as np

from runtime_loader.format.plain import JsonObject
from runtime_loader.scoring.errors.outcomes import BACKGROUND_IOU, MATCH_IOU, NONE, Outcomes, groups
from runtime_loader.scoring.metrics import KINDS

PROBLEMS = ("missing", "misplaced", "wrong_class")
_MISSING, _MISPLACED, _WRONG_CLASS = range(len(PROBLEMS))
MAX_SUSPECTS = 200
MIN_SUSPICION = 0.3
LOOSE_IOU = 0.7  # A label that its own result overlaps by less than this may be misplaced.
LOOSE_WEIGHT = 0.6  # Below 1, since a model's own boxes are often that loose.


def rank(outcomes: Outcomes, thresholds: JsonObject) -> list[JsonObject]:
    """Returns up to MAX_SUSPECTS suspects, the likeliest first. docs/errors.md lists their keys.

    `thresholds` is what `thresholds.by_class` gives for these outcomes.
    """
    problems, labels, weights = _disagreements(outcomes)
    suspicions = weights * _trust(outcomes, problems, weights, thresholds)
    likely = np.flatnonzero(suspicions >= MIN_SUSPICION)
    chosen: dict[int, list[int]] = {}  # by image
    suspects: list[JsonObject] = []
    for index in likely[np.argsort(-suspicions[likely], kind="stable")].tolist():
        others, label = chosen.setdefault(outcomes.result_images[index], []), labels[index]
        if (label != NONE and label in labels[others]) or _repeats(outcomes, index, others):
            continue
        others.append(index)
        image, result = outcomes.images[outcomes.result_images[index]], outcomes.results[index]
        suspects.append(
            {
                "problem": PROBLEMS[problems[index]],
                "suspicion": round(float(suspicions[index]), 4),
                "image_id": image["id"],
                "file_name": image["file_name"],
                "label": None
                if label == NONE
                else _shape(outcomes, outcomes.objects[label], outcomes.object_classes[label]),
                "result": _shape(outcomes, result, outcomes.result_classes[index]) | {"score": result["score"]},
            }
        )
        if len(suspects) == MAX_SUSPECTS:
            break
    return suspects


def _disagreements(outcomes: Outcomes) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns three [D] arrays: the problem that a result points to, the object at fault, and a weight from 0 to 1.

    The first two are NONE where there is none. The weight is lower where the label has a result that supports it, or
    where the result may be a second guess at a neighbour.
    """
    own, other, match, found_at = outcomes.own_class, outcomes.other_class, outcomes.match, outcomes.found_at
    scores, is_false = outcomes.scores, outcomes.is_false
    # Each is 1 if no result has found that object, and 0 if one with this score or a higher one has.
    own_doubt, other_doubt = (
        1 - np.clip(link.take(found_at, np.inf) / np.maximum(scores, 1e-9), 0, 1) ** 2 for link in (own, other)
    )
    nearest = np.maximum(own.iou, other.iou)
    rules = [
        (outcomes.is_correct & (match.iou < LOOSE_IOU), _MISPLACED, match.object, _looseness(match.iou)),
        (is_false & (other.iou >= MATCH_IOU) & (other_doubt > 0), _WRONG_CLASS, other.object, other_doubt),
        (is_false & (own.iou >= BACKGROUND_IOU) & (own_doubt > 0), _MISPLACED, own.object, own_doubt),
        (is_false & (nearest < MATCH_IOU) & ~outcomes.in_crowd, _MISSING, NONE, 1 - (nearest / MATCH_IOU) ** 2),
    ]
    applies, problems, labels, weights = (list(column) for column in zip(*rules, strict=True))
    return np.select(applies, problems, NONE), np.select(applies, labels, NONE), np.select(applies, weights, 0.0)


def _looseness(ious: np.ndarray) -> np.ndarray:
    """Returns LOOSE_WEIGHT for a match that only just holds, falling to 0 at LOOSE_IOU."""
    return LOOSE_WEIGHT * (LOOSE_IOU - ious) / (LOOSE_IOU - MATCH_IOU)


def _trust(outcomes: Outcomes, problems: np.ndarray, weights: np.ndarray, thresholds: JsonObject) -> np.ndarray:
    """Returns [D], from 0 to 1: how far to believe a result that points to a problem.

    Among the results of its class with at least its score, it is the share of correct ones against those that point
    to the same problem, which count by their weights. Below the class's best threshold, it also falls with the score.
    """
    trust, scores, is_correct = np.zeros(len(problems)), outcomes.scores, outcomes.is_correct
    by_class = groups(outcomes.result_classes, len(outcomes.class_names))
    for own, best in zip(by_class, thresholds.values(), strict=True):
        correct = scores[own[is_correct[own]]]
        for problem in set(problems[own].tolist()) - {NONE}:
            alike = own[problems[own] == problem]
            right = _weight_reaching(scores[alike], correct, np.ones(len(correct)))
            wrong = _weight_reaching(scores[alike], scores[alike], weights[alike]) - weights[alike]
            # The result itself counts as correct by its score, which decides where a class has few results.
            trust[alike] = (right + scores[alike].clip(0, 1)) / (right + wrong + 1)
        if (threshold := best["threshold"] or 0) > 0:
            trust[own] *= np.clip(scores[own] / threshold, 0, 1) ** 2
    return trust


def _weight_reaching(levels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Returns, for each level, the sum of the weights of the scores that reach it."""
    order = np.argsort(-scores)
    return np.append(0, weights[order].cumsum())[np.searchsorted(-scores[order], -levels, side="right")]


def _repeats(outcomes: Outcomes, index: int, others: list[int]) -> bool:
    """Returns whether a result shows the same thing as one of these other results."""
    if not others:
        return False
    as_objects = [outcomes.results[other] | {"iscrowd": 0} for other in others]
    comparison = KINDS[outcomes.kind].compare([outcomes.results[index]], as_objects)
    return bool(comparison.similarity(np.arange(1), np.arange(len(others))).max() >= MATCH_IOU)


def _shape(outcomes: Outcomes, entry: JsonObject, class_index: int) -> JsonObject:
    """Returns the class's name, and the box of a result or an object. A turned box also has its corners."""
    return {"class": outcomes.class_names[class_index]} | {
        key: list(entry[key]) for key in ("bbox", KINDS[outcomes.kind].key)
    }
