"""A recipe: a detector's conventions as values. docs/recipes.md explains each key."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

MAX_CANVAS_SIDE = 8192
MAX_VIEWS = 256

Share = Annotated[float, Field(ge=0, le=1)]
Threshold = Annotated[float, Field(gt=0, le=1)]
Side = Annotated[int, Field(ge=1, le=MAX_CANVAS_SIDE)]
Positives = Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]
Range = tuple[PositiveFloat, PositiveFloat]
Names = Annotated[tuple[str, ...], BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])]


def _switch(value: Any) -> Any:
    """Lets an optional part be written as `none`, `false`, or `true` for its defaults."""
    return None if value is False or value == "none" else {} if value is True else value


Switch = BeforeValidator(_switch)


def _require(holds: object, message: str) -> None:
    if not holds:
        raise ValueError(message)


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


class Image(Part):
    resize: Literal["fit", "stretch", "short_side"] = "fit"
    size: Annotated[tuple[Side, Side], BeforeValidator(lambda s: (s, s) if isinstance(s, int) else s)] = (640, 640)
    short_side: Side = 600
    max_side: Side = 1000
    stretch_at_cap: bool = False
    rounding: Literal["round", "floor"] = "round"
    margin: int = Field(default=0, ge=0, le=MAX_CANVAS_SIDE)
    resample: Literal["antialias", "tf1_bilinear"] = "antialias"
    codec: Literal["jpeg", "png", "raw"] = "jpeg"
    quality: int = Field(default=95, ge=1, le=100)
    reencode: bool = False
    box_frame: Literal["auto", "upright", "stored"] = "auto"
    integer_boxes: bool = False
    box_inset: int = Field(default=0, ge=0, le=1)

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require(
            self.resize != "short_side" or self.short_side <= self.max_side,
            f"image.short_side ({self.short_side}) is above image.max_side ({self.max_side}). Raise image.max_side",
        )
        return self


class Grid(Part):
    file: Annotated[str | None, Switch] = None
    strides: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (8, 16, 32, 64, 128)
    spacing: Literal["stride", "even", "floor"] = "stride"
    whole_cells: bool = False
    offset: float = 0.5
    row_offsets: Annotated[tuple[float, ...], Field(min_length=1)] = (0.0,)
    size_factor: PositiveFloat = 4.0
    sizes: Annotated[Positives | None, Switch] = None
    units: Literal["pixels", "canvas"] = "pixels"
    scales: Positives = (1.0,)
    ratios: Positives = (1.0,)
    order: Literal["scale_ratio", "ratio_scale"] = "scale_ratio"
    shapes: Annotated[tuple[tuple[tuple[PositiveFloat | Literal["next"], PositiveFloat], ...], ...] | None, Switch] = (
        None
    )
    round_sizes: bool = False
    clip_sizes: bool = False
    precision: Literal["float32", "float64"] = "float32"

    @model_validator(mode="after")
    def _check(self) -> Self:
        levels = len(self.strides)
        _require(len(set(self.strides)) == levels, "anchors.strides repeats a stride. Give each once")
        _require(
            self.shapes is None or (len(self.shapes) == levels and all(self.shapes)),
            f"anchors.shapes needs one list for each of the {levels} anchors.strides",
        )
        needed = levels + any(scale == "next" for scale, _ in (self.shapes or [()])[-1])
        uses_next = any(scale == "next" for level in self.shapes or () for scale, _ in level)
        _require(
            len(self.sizes) in (needed, levels + 1) if self.sizes else not uses_next and self.units == "pixels",
            f"anchors.sizes needs {needed} values: one for each of anchors.strides, and one more for a last 'next'",
        )
        return self


class Matching(Part):
    method: str = "iou"
    positive: Threshold = 0.5
    negative: Threshold = 0.5
    strict: bool = False
    force: Literal["first", "last", "ties", "none"] = "first"
    plus_one: bool = False
    nearest: int = Field(default=9, ge=1, le=100)
    ranges: tuple[float, ...] = (64, 128, 256, 512)
    centre_radius: Annotated[PositiveFloat | None, Switch] = None
    crowd: Literal["background", "ignore"] = "background"
    deltas: Literal["yxhw", "xywh", "ltrb"] = "yxhw"
    weights: tuple[PositiveFloat, PositiveFloat, PositiveFloat, PositiveFloat] = (1, 1, 1, 1)
    quality: Annotated[Literal["iou", "centerness"] | None, Switch] = None

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require(
            self.method in ("iou", "atss", "fcos") or ":" in self.method,
            f"matching.method is {self.method!r}. Use iou, atss, fcos, or module:function for your own",
        )
        _require(
            self.negative <= self.positive,
            f"matching.negative ({self.negative}) is above matching.positive ({self.positive}). "
            "Lower matching.negative, or swap them",
        )
        _require(list(self.ranges) == sorted(self.ranges), "matching.ranges must rise. Sort them")
        return self


class Crop(Part):
    probability: Share = 6 / 7
    side: tuple[Threshold, Threshold] = (0.3, 1.0)
    aspect: Range = (0.5, 2.0)
    measure: Literal["iou", "coverage"] = "iou"
    minimums: Annotated[tuple[Share, ...], Field(min_length=1)] = (0, 0.1, 0.3, 0.5, 0.7, 0.9)
    keep_share: Annotated[Share | None, Switch] = None


class ZoomOut(Part):
    probability: Share = 0.5
    ratio: tuple[Annotated[float, Field(ge=1)], Annotated[float, Field(ge=1)]] = (1.0, 4.0)


class Views(Part):
    count: int = Field(default=1, ge=1, le=MAX_VIEWS)
    flip: bool = False
    vertical_flip: bool = False
    scale_jitter: Annotated[Range | None, Switch] = None
    crop: Annotated[Crop | None, Switch] = None
    zoom_out: Annotated[ZoomOut | None, Switch] = None
    splits: Names = ("train",)

    @property
    def resampled(self) -> bool:
        return bool(self.scale_jitter or self.crop or self.zoom_out)

    @model_validator(mode="after")
    def _check(self) -> Self:
        ranges = {
            "scale_jitter": self.scale_jitter,
            "crop.side": self.crop and self.crop.side,
            "crop.aspect": self.crop and self.crop.aspect,
            "zoom_out.ratio": self.zoom_out and self.zoom_out.ratio,
        }
        for key, bounds in ranges.items():
            _require(not bounds or bounds[0] <= bounds[1], f"views.{key} is reversed. Write it as [low, high]")
        return self


class Colour(Part):
    probability: Share = 0.5
    brightness: Share = 0.125
    contrast: Share = 0.5
    saturation: Share = 0.5
    hue: float = Field(default=0.05, ge=0, le=0.5)
    shuffle_channels: bool = False


class Sample(Part):
    count: PositiveInt = 256
    positive_share: Share = 0.5


class Reader(Part):
    normalise: Literal["fixed", "dataset", "per_image"] = "fixed"
    mean: tuple[float, float, float] = (123.675, 116.28, 103.53)
    deviation: tuple[PositiveFloat, PositiveFloat, PositiveFloat] = (58.395, 57.12, 57.375)
    padding: Literal["mean", "black"] = "mean"
    data_format: Literal["NHWC", "NCHW"] = "NHWC"
    colour: Annotated[Colour | None, Switch] = None
    sample: Annotated[Sample | None, Switch] = None
    flip: bool = False
    crop_padding: int = Field(default=0, ge=0, le=MAX_CANVAS_SIDE)
    class_count: Annotated[PositiveInt | None, Switch] = None
    label_smoothing: float = Field(default=0.0, ge=0, lt=1)


class Classes(Part):
    keep: Names = ()
    drop: Names = ()
    rename: dict[str, str] = {}
    difficult: Literal["keep", "drop"] = "keep"


class Recipe(Part):
    """Make one with `load_recipe`."""

    name: str = "custom"
    description: str = ""
    task: Literal["detection", "classification", "unlabelled"] = "detection"
    image: Image = Image()
    anchors: Annotated[Grid | None, Switch] = None
    matching: Annotated[Matching | None, Switch] = None
    views: Views = Views()
    reader: Reader = Reader()
    labels: str = "dense"
    classes: Classes = Classes()
    statistics: bool = True

    @model_validator(mode="before")
    @classmethod
    def _match_only_with_anchors(cls, keys: dict[str, Any]) -> dict[str, Any]:
        has_anchors = _switch(keys.get("anchors")) is not None
        _require(
            not has_anchors or keys.get("matching") not in ("none", False),
            "anchors are always matched. To store no targets, set anchors=none",
        )
        return keys | {"matching": (_switch(keys.get("matching")) or {}) if has_anchors else None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        _require(
            self.statistics or self.reader.normalise != "dataset",
            "reader.normalise=dataset needs the statistics. Set statistics=true",
        )
        if self.task == "detection":
            _require(
                not (self.image.margin or self.reader.flip or self.reader.crop_padding),
                "image.margin, reader.flip and reader.crop_padding would move pixels off their boxes. Use views",
            )
        else:
            _require(self.image.resize == "stretch", f"task={self.task} needs image.resize=stretch")
            _require(
                self.anchors is None and self.views == Views(),
                f"task={self.task} takes no anchors or views. Use image.margin and reader.flip",
            )
        if self.anchors and self.matching:
            self._check_grid(self.anchors, self.matching)
        return self

    def _check_grid(self, grid: Grid, matching: Matching) -> None:
        stride = max(grid.strides)
        _require(
            not grid.file or self.image.resize != "short_side",
            "anchors.file holds the anchors of one canvas. Set image.resize to fit or stretch",
        )
        if grid.whole_cells and not grid.file and self.image.resize != "short_side":
            fitting = [-(-side // stride) * stride for side in self.image.size]
            _require(
                fitting == list(self.image.size),
                f"image.size {list(self.image.size)} is not a multiple of {stride}, the largest of anchors.strides. "
                f"Use image.size={fitting}, or fewer strides",
            )
        if matching.method in ("atss", "fcos"):
            _require(
                not (grid.file or grid.shapes) and len(grid.scales) == len(grid.ratios) == len(grid.row_offsets) == 1,
                f"matching.method={matching.method} needs one anchor a cell. Give one value each in anchors.scales, "
                "anchors.ratios and anchors.row_offsets, and no anchors.shapes or anchors.file",
            )
        _require(
            matching.method != "fcos" or len(matching.ranges) == len(grid.strides) - 1,
            f"matching.ranges needs {len(grid.strides) - 1} values: one between each two of anchors.strides",
        )
