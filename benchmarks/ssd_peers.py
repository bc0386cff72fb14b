"""DALI's and torchvision's SSD input. For each peer named on standard input, it times a turn and prints the cost."""

import json
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch
import torchvision
from nvidia.dali import fn, pipeline_def, types
from torchvision.models.detection._utils import BoxCoder, SSDMatcher

BATCH, BATCHES, SIDE = 8, 50, 300
MEAN = [123.0, 117.0, 104.0]
CORES = os.cpu_count() or 1


def dali(source: Path, anchors: np.ndarray) -> Callable[[], Any]:
    @pipeline_def(batch_size=BATCH, num_threads=CORES, device_id=None)
    def graph() -> Any:
        labels_file = str(source / "annotations" / "instances_train2017.json")
        jpegs, boxes, labels = fn.readers.coco(
            file_root=str(source / "train2017"),
            annotations_file=labels_file,
            ratio=True,
            ltrb=True,
            random_shuffle=True,
        )
        flip = fn.random.coin_flip()
        images = fn.resize(fn.decoders.image(jpegs, device="cpu"), size=[SIDE, SIDE])
        images = fn.crop_mirror_normalize(images, mirror=flip, mean=MEAN, dtype=types.FLOAT)
        boxes = fn.bb_flip(boxes, ltrb=True, horizontal=flip)
        table = (anchors / SIDE).ravel().tolist()
        return images, *fn.box_encoder(boxes, labels, anchors=table, offset=True, stds=[0.1, 0.1, 0.2, 0.2])

    return graph().run


class Photos(torch.utils.data.Dataset):
    def __init__(self, source: Path, anchors: np.ndarray) -> None:
        labels = json.loads((source / "annotations" / "instances_train2017.json").read_text())
        self.paths = [str(source / "train2017" / image["file_name"]) for image in labels["images"]]
        self.rows: list[list[list[float]]] = [[] for _ in self.paths]
        for annotation in labels["annotations"]:
            self.rows[annotation["image_id"]].append([*annotation["bbox"], annotation["category_id"]])
        self.anchors = torch.from_numpy(anchors)

    def __getitem__(self, index: int) -> Any:
        image = torchvision.io.decode_image(self.paths[index], mode="RGB")
        rows = torch.tensor(self.rows[index]).reshape(-1, 5)
        boxes = torchvision.ops.box_convert(rows[:, :4], "xywh", "xyxy") * SIDE / torch.tensor(image.shape[:0:-1] * 2)
        image = torchvision.transforms.v2.functional.resize(image, [SIDE, SIDE])
        if torch.rand(()) < 0.5:
            image, boxes[:, [0, 2]] = image.flip(2), SIDE - boxes[:, [2, 0]]
        classes, deltas = torch.zeros(len(self.anchors)), torch.zeros_like(self.anchors)
        if len(boxes):
            matches = SSDMatcher(0.5)(torchvision.ops.box_iou(boxes, self.anchors))
            positive = matches >= 0
            classes[positive] = rows[matches[positive], 4]
            deltas[positive] = BoxCoder((10, 10, 5, 5)).encode_single(boxes[matches[positive]], self.anchors[positive])
        return image.float() - torch.tensor(MEAN)[:, None, None], classes, deltas


def data_loader(source: Path, anchors: np.ndarray) -> Callable[[], Any]:
    import torchvision.transforms.v2  # noqa: F401

    photos = Photos(source, anchors)
    sampler = torch.utils.data.RandomSampler(photos.paths, num_samples=10**9)
    return iter(torch.utils.data.DataLoader(photos, BATCH, sampler=sampler, num_workers=CORES)).__next__


def _clocks() -> np.ndarray:
    own = psutil.Process()
    return np.array([time.perf_counter(), sum(sum(member.cpu_times()[:2]) for member in (own, *own.children()))])


def main(source: Path, anchors: np.ndarray) -> None:
    next_batch = {"torchvision": data_loader(source, anchors), "dali": dali(source, anchors)}
    for name in sys.stdin:
        for batch in range(-6, BATCHES):  # the first few were prefetched between turns
            if batch == 0:
                start = _clocks()
            next_batch[name.strip()]()
        print(*(_clocks() - start) / (BATCH * BATCHES), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), np.load(sys.argv[2]))
