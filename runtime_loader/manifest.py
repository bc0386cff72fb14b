"""manifest.json: what a dataset holds. It is written last, so a folder without one is no dataset."""

import json
from dataclasses import asdict, dataclass, field
from typing import Any

FORMAT_VERSION = 1
MANIFEST_FILE = "manifest.json"
PROBLEMS_FILE = "problems.jsonl"


class DatasetError(Exception):
    """The dataset is missing, unfinished, damaged or too new."""


@dataclass(frozen=True)
class RowCount:
    """How many rows of one kind a split's views hold. The reader sizes its batches from it."""

    total: int = 0
    most: int = 0  # in one view


@dataclass(frozen=True)
class Shard:
    file: str
    index: str
    records: int
    bytes: int
    sha256: str


@dataclass(frozen=True)
class Split:
    images: int
    boxes: int
    views: int  # of each image
    rows: dict[str, RowCount]  # "boxes", "positives" and "ignored"
    canvases: list[int]  # those in use
    shards: list[Shard]


@dataclass(frozen=True)
class Manifest:
    recipe: dict[str, Any]
    seed: int
    classes: list[str]  # in label order
    labels: list[int]  # of each class
    source_ids: list[int | str | None]  # of each class
    canvases: list[list[int]]  # height, width
    anchors: str | None  # file name
    splits: dict[str, Split]
    rejected: int
    decoded: int  # by the build that published this; its other records were kept from an earlier one
    problems: list[dict[str, Any]]  # kind, action, count
    codecs: dict[str, str]  # the library versions that the shards' bytes depend on
    statistics: dict[str, Any] = field(default_factory=dict)
    transform: str | None = None  # folder name
    figures: dict[str, Any] = field(default_factory=dict)  # for the report

    def to_json(self) -> bytes:
        return json.dumps({"format": "anchorbeam", "format_version": FORMAT_VERSION, **asdict(self)}, indent=1).encode()

    @classmethod
    def from_json(cls, content: bytes, path: str) -> "Manifest":
        try:
            fields = json.loads(content)
            if fields.pop("format") != "anchorbeam":
                raise KeyError("format")
            version = fields.pop("format_version")
            if version > FORMAT_VERSION:
                raise DatasetError(
                    f"{path} has format version {version}, and this anchorbeam reads up to {FORMAT_VERSION}. "
                    "Upgrade anchorbeam."
                )
            fields["splits"] = {name: _split(**split) for name, split in fields["splits"].items()}
            return cls(**fields)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise DatasetError(f"{path} is damaged, or is not an anchorbeam manifest.") from error


def _split(rows: dict[str, Any], shards: list[dict[str, Any]], **counts: Any) -> Split:
    row_counts = {kind: RowCount(**count) for kind, count in rows.items()}
    return Split(rows=row_counts, shards=[Shard(**shard) for shard in shards], **counts)


def no_dataset(folder: str) -> DatasetError:
    return DatasetError(
        f"{folder} has no {MANIFEST_FILE}: it is not a dataset, or its build has not finished. "
        "Running `anchorbeam build` again finishes it."
    )
