"""Joins the figures of the error analysis."""

from runtime_loader.format.plain import JsonObject
from runtime_loader.scoring.errors import kinds, suspects, thresholds
from runtime_loader.scoring.errors.outcomes import Outcomes


def summarise(outcomes: Outcomes) -> JsonObject:
    """Returns what `anchorbeam eval --json` prints under `errors`. docs/errors.md lists the keys."""
    best, by_class = thresholds.overall(outcomes), thresholds.by_class(outcomes)
    return {
        "kind": outcomes.kind,
        "max_detections": outcomes.limit,
        **kinds.ap_lost(outcomes),
        **best,
        "classes": by_class,
        "confusion": thresholds.confusion(outcomes, best["threshold"]),
        "worst_images": thresholds.worst_images(outcomes, best["threshold"]),
        "suspects": suspects.rank(outcomes, by_class),
    }
