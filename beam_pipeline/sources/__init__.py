"""Label formats in, AnnotatedImages out."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from beam_pipeline.annotations import SourceItem

FORMAT_NAMES = (
    "anchorbeam",
    "coco",
    "voc",
    "cvat",
    "labelme",
    "labelme_xml",
    "open_images",
    "kitti",
    "wider",
    "icdar",
    "synthtext",
    "yolo",
    "csv",
    "tfrecord",
    "list",
    "folders",
    "images",
)

# A picklable piece of the reading, which a worker calls. Parts, and their items, come in the source's own order.
Part = Callable[[], Iterable[SourceItem]]


@dataclass(frozen=True)
class Source:
    """What the user pointed at."""

    path: str  # a folder, one label or record file, or a glob of images; absolute
    spool: str  # a folder for uncompressed copies of compressed TFRecords, made only when needed
    format: str | None = None
    images: str | None = None  # the folder of images, where it is not under `path`
    task: str = "detection"  # or "classification" or "unlabelled": what the recipe needs
    exclude: str | None = None  # the output folder, in case it lies inside the source


@dataclass(frozen=True)
class Found:
    """A detected dataset."""

    format: str
    description: str  # a sentence or two for the user: what was found, and what was passed over for it
    image_files: int  # how many image files were listed; 0 for TFRecords
    parts: list[Part]
