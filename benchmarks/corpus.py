"""Sources of any size, made from a folder of COCO photos in the official layout."""

import itertools
import json
import shutil
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from runtime_loader.format import keys, tfrecord
from runtime_loader.format.plain import JsonObject


class Photo(NamedTuple):
    path: Path
    height: int
    width: int
    annotations: list[JsonObject]

    @property
    def corners(self) -> np.ndarray:
        boxes = np.array([annotation["bbox"] for annotation in self.annotations], np.float32).reshape(-1, 4)
        return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])


def rewrite_one_percent(source: Path) -> None:
    """Replaces every hundredth image of a source with a new file, which an update must decode."""
    for image in sorted((source / "train2017").iterdir())[::100]:
        shutil.copyfile(image, image.with_suffix(".new"))
        image.with_suffix(".new").replace(image)


class Corpus:
    def __init__(self, coco: Path, scratch: Path) -> None:
        self.scratch = scratch
        self.photos: list[Photo] = []
        for file in sorted(coco.glob("annotations/instances_*.json")):
            labels, folder = json.loads(file.read_text()), coco.resolve() / file.stem.removeprefix("instances_")
            self.categories = labels["categories"]
            for image in labels["images"][:100]:
                own = [annotation for annotation in labels["annotations"] if annotation["image_id"] == image["id"]]
                self.photos.append(Photo(folder / image["file_name"], image["height"], image["width"], own))
        if not self.photos:
            raise SystemExit(f"{coco} has no annotations/instances_*.json.")

    def cycle(self, count: int, photos: list[Photo] | None = None) -> list[Photo]:
        return list(itertools.islice(itertools.cycle(photos or self.photos), count))

    def source(self, name: str, photos: list[Photo], polygons: bool = False) -> Path:
        """Returns the folder of a COCO source with one split, whose images are links to the photos."""
        folder = self.scratch / name
        if not folder.exists():
            (folder / "train2017").mkdir(parents=True)
            (folder / "annotations").mkdir()
            for number, photo in enumerate(photos):
                (folder / "train2017" / f"{number}.jpg").symlink_to(photo.path)
            with open(folder / "annotations" / "instances_train2017.json", "w") as file:
                file.writelines(self._json(photos, polygons))
        return folder

    def _json(self, photos: list[Photo], polygons: bool) -> Iterator[str]:
        images = [
            {"id": number, "file_name": f"{number}.jpg", "height": photo.height, "width": photo.width}
            for number, photo in enumerate(photos)
        ]
        yield f'{{"images": {json.dumps(images)}, "annotations": ['
        owned = ((number, annotation) for number, photo in enumerate(photos) for annotation in photo.annotations)
        for count, (number, annotation) in enumerate(owned):
            changes: JsonObject = {"id": count, "image_id": number} | ({} if polygons else {"segmentation": []})
            yield ("," if count else "") + json.dumps(annotation | changes, separators=(",", ":"))
        yield f'], "categories": {json.dumps(self.categories)}}}'

    def records(self, name: str, photos: list[Photo]) -> Path:
        """Returns a TFRecord file of the photos' own JPEGs, with the keys that Model Garden's converter writes."""
        path = self.scratch / f"{name}.tfrecord"
        with open(path, "wb") as file:
            for number, photo in enumerate(photos):
                edges = (photo.corners / ([photo.width, photo.height] * 2)).T.tolist()
                record = tfrecord.encode_example(
                    strings={keys.ENCODED: [photo.path.read_bytes()], keys.SOURCE_ID: [b"%d" % number]},
                    floats=dict(zip(keys.BOX_EDGES, edges, strict=True)),
                    integers={
                        keys.HEIGHT: [photo.height],
                        keys.WIDTH: [photo.width],
                        keys.BOX_LABEL: [annotation["category_id"] for annotation in photo.annotations],
                        keys.BOX_CROWD: [annotation["iscrowd"] for annotation in photo.annotations],
                    },
                )
                file.write(tfrecord.frame(record))
        return path

    @cached_property
    def large_photos(self) -> list[Photo]:
        """Some of the photos enlarged to 12 megapixels."""
        zooms = ((photo, (12e6 / (photo.height * photo.width)) ** 0.5) for photo in self.photos[:12])
        return [self.enlarged(photo, (round(photo.height * zoom), round(photo.width * zoom))) for photo, zoom in zooms]

    def enlarged(self, photo: Photo, size: tuple[int, int]) -> Photo:
        """Returns the photo at this height and width, with a little noise, as a camera's sensor adds."""
        (height, width), path = size, self.scratch / f"{size[0]}-{photo.path.name}"
        if not path.exists():
            pixels = np.asarray(Image.open(photo.path).convert("RGB").resize((width, height), Image.Resampling.BICUBIC))
            noisy = pixels + np.random.default_rng(0).integers(-4, 5, (height, width, 1), np.int16)
            Image.fromarray(noisy.clip(0, 255).astype(np.uint8)).save(path, quality=92)
        zoom = np.array([width / photo.width, height / photo.height] * 2)
        return Photo(path, height, width, [own | {"bbox": (own["bbox"] * zoom).tolist()} for own in photo.annotations])

    @property
    def crowded_photo(self) -> Photo:
        """The first photo with 1,000 random boxes."""
        photo, random = self.photos[0], np.random.default_rng(0)
        sizes = random.uniform(16, 80, (1000, 2))
        boxes = np.hstack([random.random((1000, 2)) * ([photo.width, photo.height] - sizes), sizes])
        category = self.categories[0]["id"]
        return photo._replace(
            annotations=[{"bbox": box, "category_id": category, "iscrowd": 0} for box in boxes.tolist()]
        )

    def dataset(self, name: str, source: Path, overrides: JsonObject | None = None, recipe: str = "retinanet") -> Path:
        """Builds a dataset once, and returns its folder. It has no statistics, since reading needs none."""
        import beam_pipeline

        out = self.scratch / f"{name}-out"
        if not out.exists():
            beam_pipeline.build(
                source, out, beam_pipeline.load_recipe(recipe, {"statistics": False} | (overrides or {})), workers=1
            )
        return out
