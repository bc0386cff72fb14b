"""The built-in recipes, and reading a recipe from YAML."""

import os
import re
import typing
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

import pydantic
import yaml

from beam_pipeline.problems import BuildError
from beam_pipeline.recipe import Part, Recipe
from beam_pipeline.spelling import nearest

_BUILT_IN = resources.files(__name__)
_ADVICE = {
    "missing": "It needs more values",
    "model_type": "It takes keys and values, which `anchorbeam recipes NAME` shows",
    "string_type": "It takes text; put a word such as no or true in quotes",
}


def built_in_names() -> list[str]:
    return sorted(file.name.removesuffix(".yaml") for file in _BUILT_IN.iterdir() if file.name.endswith(".yaml"))


def load_recipe(recipe: "str | os.PathLike[str] | Recipe", overrides: Mapping[str, Any] | None = None) -> Recipe:
    """A built-in recipe by name, or a YAML file, with overrides such as `{"views.count": 16}`."""
    keys = recipe.model_dump() if isinstance(recipe, Recipe) else _read(os.fspath(recipe), Path(), ())
    for dotted, value in (overrides or {}).items():
        for key in reversed(dotted.split(".")):
            value = {key: value}
        keys = _merged(keys, value)
    try:
        return Recipe.model_validate(keys)
    except pydantic.ValidationError as error:
        raise BuildError(f"The recipe cannot work: {_explain(error.errors()[0])}") from error


def parse_override(text: str) -> tuple[str, Any]:
    """KEY=VALUE, where the value is YAML."""
    key, equals, value = text.partition("=")
    if not equals:
        raise BuildError(f"--set takes KEY=VALUE, such as views.count=16; not {text!r}.")
    return key.strip(), _parse(value, f"The value of {key}")


def to_yaml(recipe: Recipe) -> str:
    return yaml.safe_dump(recipe.model_dump(mode="json"), sort_keys=False, default_flow_style=None, allow_unicode=True)


class _Loader(yaml.SafeLoader):
    """Keeps as text what YAML 1.1 would rewrite: a class 010 is not 8, and 2024-01-05 is no date."""

    def _plain(self, node: Any) -> int | str:
        written = self.construct_scalar(node)
        return int(written) if re.fullmatch(r"0|-?[1-9]\d{0,17}", written) else written


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader._plain)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", _Loader._plain)


def _parse(content: str | bytes, what: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except (yaml.YAMLError, RecursionError) as error:
        raise BuildError(f"{what} is not valid YAML: {' '.join(str(error).split())}") from error


def _read(name: str, folder: Path, derived: tuple[Path, ...]) -> dict[str, Any]:
    path = (folder / name).resolve()
    if name in built_in_names():
        path = Path(str(_BUILT_IN / f"{name}.yaml"))
    elif not path.is_file():
        raise BuildError(f"{name!r} is neither a built-in recipe nor a file. {nearest(name, built_in_names())}")
    if path in derived:
        raise BuildError(f"The recipe {name} is its own base. Remove that `base` key.")
    keys = _parse(path.read_bytes(), f"The recipe {name}")
    if not isinstance(keys, dict):
        raise BuildError(f"The recipe {name} must hold keys and values. `anchorbeam recipes retinanet` shows one.")
    if isinstance(keys.get("anchors"), dict) and keys["anchors"].get("file", "none") not in ("none", ""):
        keys["anchors"]["file"] = _beside(path, keys["anchors"]["file"])
    if keys.get("labels", "dense") not in ("dense", "source"):
        keys["labels"] = _beside(path, keys["labels"])
    base = _read(str(keys.pop("base")), path.parent, (*derived, path)) if "base" in keys else {}
    return _merged(base, {"name": path.stem} | keys)


def _beside(recipe: Path, file: Any) -> Any:
    """What is no path is left for the recipe's checks to name."""
    return str(recipe.parent / file) if isinstance(file, str) and "://" not in file else file


def _merged(base: Any, changes: Any) -> Any:
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merged(base.get(key), value) for key, value in changes.items()}


def _keys_of(part: type[Part], prefix: str = "") -> Iterator[str]:
    for name, field in part.model_fields.items():
        yield prefix + name
        for kind in (field.annotation, *typing.get_args(field.annotation)):
            if isinstance(kind, type) and issubclass(kind, Part):
                yield from _keys_of(kind, f"{prefix}{name}.")


def _explain(error: Any) -> str:
    key = ".".join(part for part in error["loc"] if isinstance(part, str) and re.fullmatch(r"[\w ]+", part))
    if error["type"] == "extra_forbidden":
        key, inner = ".".join(map(str, error["loc"])), error["input"]
        if key == "base":
            return "base belongs in a recipe file. Choose the recipe with --recipe."
        if isinstance(inner, dict) and inner:
            key += f".{next(iter(inner))}"
        return f"it has no key {key}. {nearest(key, ['base', *_keys_of(Recipe)])}"
    if error["type"] == "value_error":
        return f"{error['ctx']['error']}."
    advice = _ADVICE.get(error["type"]) or error["msg"].replace("tuple", "list, as [a, b]")
    return f"{key} is {error['input']!r}. {advice}."
