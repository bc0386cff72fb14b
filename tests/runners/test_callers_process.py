"""`beam_pipeline.build` in a notebook, and in a script that goes on to train."""

import json
import sys

import pytest

from benchmarks import peers
from tests.datasets import manifest
from tests.processes import ROOT, run

pytestmark = pytest.mark.slow

BUILD = """
import beam_pipeline
recipe = beam_pipeline.load_recipe("retinanet", {{"image.size": [128, 128], "statistics": {statistics}}})
beam_pipeline.build({source!r}, {out!r}, recipe, workers={workers})
"""
OWN_PIPELINE = """
import apache_beam as beam
from beam_pipeline import AnnotatedImage, Box, WriteDataset
image = AnnotatedImage("cat", {source!r} + "/train/0000.png", [Box(10, 20, 110, 120, "cat")])
with beam.Pipeline("FnApiRunner") as pipeline:
    pipeline | beam.Create([image]) | WriteDataset("own", recipe)
"""
IN_A_KERNEL = """
import sys
from jupyter_client.manager import run_kernel
with run_kernel() as kernel:
    sys.exit(kernel.execute_interactive(sys.argv[1])["content"]["status"] != "ok")
"""
DESCRIBE = """
import cv2, gc, json, logging, os, random, signal, sys, threading, numpy
def describe():
    return {
        "environment": dict(os.environ),
        "folder": os.getcwd(),
        "gc": [gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()],
        "hooks": repr([sys.excepthook, threading.excepthook, *map(signal.getsignal, signal.valid_signals())]),
        "logging": repr([logging.root.handlers, logging.root.level, logging.root.manager.disable]),
        "OpenCV": cv2.getNumThreads(),
        "random": [hash(random.getstate()), numpy.random.get_state()[2]],
        "recursion": sys.getrecursionlimit(),
        "TensorFlow": "tensorflow" in sys.modules,
        "threads": sum(not thread.daemon for thread in threading.enumerate()),
    }
before = describe()
"""
TRAIN = """
import torch, torchvision, triton, runtime_loader
examples = runtime_loader.load({out!r}).examples("train")
assert len(list(torch.utils.data.DataLoader(examples, None, num_workers=1))) == 12
"""


@pytest.mark.parametrize("shell", [("-m", "IPython", "-c"), ("-c", IN_A_KERNEL)], ids=["IPython", "kernel"])
def test_a_notebook_builds_and_runs_its_own_pipeline(shell, source, out, tmp_path):
    cell = (BUILD + OWN_PIPELINE).format(source=str(source), out=str(out), statistics=False, workers=2)
    folders = dict.fromkeys(("IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR"), str(tmp_path / "settings"))
    run(sys.executable, *shell, cell, env=peers.environment("notebook") | folders, cwd=tmp_path)
    assert manifest(out)["splits"]["train"]["images"] == 12
    assert manifest(tmp_path / "own")["classes"] == ["cat"]


@pytest.mark.parametrize(("first", "workers"), [("", 2), ("import torchvision, triton", 1)])
def test_a_build_leaves_the_process_as_it_was_and_fit_to_train_in(first, workers, source, out, tmp_path):
    states = tmp_path / "states.json"
    build = BUILD.format(source=str(source), out=str(out), statistics=True, workers=workers)
    save = f"with open({str(states)!r}, 'w') as file: json.dump([before, describe()], file)"
    script = "\n".join([first, DESCRIBE, build, save, TRAIN.format(out=str(out))])
    run(sys.executable, "-c", script, env=peers.torch_environment(), cwd=ROOT)
    before, after = json.loads(states.read_text())
    assert after == before
    assert manifest(out)["statistics"]["pixel_mean"] and (out / manifest(out)["transform"]).is_dir()


def test_the_workers_of_a_build_print_nothing(source, out):
    script = BUILD.format(source=str(source), out=str(out), statistics=False, workers=2)
    assert run(sys.executable, "-c", script, cwd=ROOT) == ""
