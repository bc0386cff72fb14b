"""A dataset in brief: what `inspect` shows and a build ends with."""

from typing import Any

from beam_pipeline.problems import NO_LABEL_FILE, Action
from runtime_loader.manifest import Manifest


def overview(manifest: Manifest) -> dict[str, Any]:
    splits = {
        name: {
            "images": split.images,
            "boxes": split.boxes,
            "views": split.views,
            "shards": len(split.shards),
            "bytes": sum(shard.bytes for shard in split.shards),
        }
        for name, split in manifest.splits.items()
    }
    return {
        "recipe": manifest.recipe["name"],
        "classes": manifest.classes,
        "labels": manifest.labels,
        "splits": splits,
        "rejected": manifest.rejected,
        "decoded": manifest.decoded,
        "problems": manifest.problems,
        "warnings": _warnings(manifest),
        "statistics": manifest.statistics,
    }


def _warnings(manifest: Manifest) -> list[str]:
    counts = {problem["action"]: problem["count"] for problem in manifest.problems if problem["kind"] == NO_LABEL_FILE}
    images = sum(split.images for split in manifest.splits.values()) + counts.get(Action.SKIPPED, 0)
    if 2 * sum(counts.values()) <= images:
        return []
    return [f"{sum(counts.values()):,} of {images:,} images have no label file. Check where the labels lie."]
