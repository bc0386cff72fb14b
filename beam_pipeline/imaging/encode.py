"""An image as a record stores it."""

from importlib import metadata
from typing import NamedTuple

import cv2
import numpy as np
import simplejpeg

from beam_pipeline.imaging import resize
from beam_pipeline.imaging.decode import END_OF_JPEG, Photo
from beam_pipeline.recipe import Image
from runtime_loader.canvas import Size

_START_OF_SCAN = 0xDA
# Comments, and the application segments but JFIF's and Adobe's, which say how to read the colours.
_METADATA = {0xFE, *range(0xE1, 0xF0)} - {0xEE}


class Stored(NamedTuple):
    content: bytes
    mean: list[float]  # of each channel, from 0 to 255
    deviation: list[float]


def codec_versions() -> dict[str, str]:
    """The libraries that a record's bytes depend on; NumPy draws the views."""
    versions = {name: metadata.version(name) for name in ("numpy", "pillow", "simplejpeg")}
    return versions | {"opencv": cv2.__version__}


def store(photo: Photo, size: Size, rules: Image) -> Stored:
    """Decodes, resizes and encodes. Even a JPEG that is kept as it is gets decoded, which checks it."""
    if rules.resample == "tf1_bilinear":
        pixels = resize.tf1_bilinear(photo.pixels(photo.size), size)
    else:
        pixels = resize.antialiased(photo.pixels(size), size)
    unchanged = rules.codec == "jpeg" and not rules.reencode and photo.is_plain_jpeg and photo.size == size
    content = (unchanged and _without_metadata(photo.content)) or _encode(pixels, rules)
    mean, deviation = (values.ravel().round(4).tolist() for values in cv2.meanStdDev(pixels))
    return Stored(content, mean, deviation)


def _encode(pixels: np.ndarray, rules: Image) -> bytes:
    if rules.codec == "jpeg":
        return simplejpeg.encode_jpeg(pixels, rules.quality, colorsubsampling="420")
    if rules.codec == "png":
        return cv2.imencode(".png", cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes()
    return pixels.tobytes()


def _without_metadata(jpeg: bytes) -> bytes | None:
    """The same pixels, without EXIF or anything after the image; None if the segments are not laid out plainly."""
    kept, at = [jpeg[:2]], 2
    while at + 4 <= len(jpeg) and jpeg[at] == 0xFF and jpeg[at + 1] != 0xFF:
        if jpeg[at + 1] == _START_OF_SCAN:
            end = jpeg.find(END_OF_JPEG, at)
            return b"".join([*kept, jpeg[at : end + 2]]) if end > 0 else None
        following = at + 2 + int.from_bytes(jpeg[at + 2 : at + 4])
        if jpeg[at + 1] not in _METADATA:
            kept.append(jpeg[at:following])
        at = following
    return None
