"""Loading the reference libraries, which `set_up_peers` in scripts/environment.sh installs under .peers."""

import importlib
import os
import sys
import types
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
MODEL_GARDEN = ROOT / ".peers" / "model_garden"
TORCH = ROOT / ".peers" / "torch"


def model_garden(module: str) -> types.ModuleType:
    """A module below `official.vision`. The packages' own __init__ files, which import every model, are not run."""
    if "official.vision" not in sys.modules:
        sys.path.append(str(MODEL_GARDEN))
        for name in ("official.vision", "official.core", "official.vision.configs"):
            package = sys.modules[name] = types.ModuleType(name)
            package.__path__ = [str(MODEL_GARDEN.joinpath(*name.split(".")))]
    return importlib.import_module(f"official.vision.{module}")


def torch_environment() -> dict[str, str]:
    """For a child process that imports torch, torchvision or DALI. They and TensorFlow each bring their own LLVM."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(ROOT), str(TORCH)])}
