"""Reads a source as the job does: finds it, sends each part through pickle, and calls it."""

import pickle

from beam_pipeline.annotations import AnnotatedImage, ClassList
from beam_pipeline.problems import Problem
from beam_pipeline.sources import Source
from beam_pipeline.sources.detect import find
from tests.sources.writers import put

CAT = (4, 6, 20, 30, "cat")
DOG = (10.5, 2, 40, 44.25, "dog")


class Reading:
    def __init__(self, path, spool="no-spool", **options):
        self.found = find(Source(str(path), str(spool), **options))
        items = [item for part in self.found.parts for item in pickle.loads(pickle.dumps(part))()]
        self.images = [item for item in items if isinstance(item, AnnotatedImage)]
        self.class_lists = [item for item in items if isinstance(item, ClassList)]
        self.problems = [item for item in items if isinstance(item, Problem)]
        self.problems += [problem for image in self.images for problem in image.problems]
        self.keys = [image.key for image in self.images]
        self.splits = {image.key: image.split for image in self.images}
        self.boxes = {image.key: [rounded(box) for box in image.boxes] for image in self.images}
        self.faults = [(problem.file, problem.place, problem.kind, problem.action) for problem in self.problems]


def rounded(box):
    return (*(round(value, 4) for value in box[:4]), box.name)


def read(root, files, images=(), **options):
    """Writes these files, and an empty one for each image, since sources never open those."""
    return Reading(put(root, files | dict.fromkeys(images, b"")), **options)
