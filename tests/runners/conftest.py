import shutil
from pathlib import Path

import pytest

from tests import datasets
from tests.runners.processes import SMALL


@pytest.fixture
def source(tmp_path):
    datasets.write_rectangles(tmp_path / "source", {"train": 12, "val": 4})
    return tmp_path / "source"


@pytest.fixture
def out(tmp_path):
    """Its name means something else to a glob and to a shell."""
    return tmp_path / "data [v1] set"


@pytest.fixture
def fresh_hashes(tmp_path):
    """The shards' hashes after an unbroken build in this process."""

    def hashes(source, overrides=None, **settings):
        folder = tmp_path / "fresh"
        shutil.rmtree(folder, ignore_errors=True)
        datasets.build(source, folder, overrides=SMALL | (overrides or {}), **settings)
        return datasets.shard_hashes(folder)

    return hashes


@pytest.fixture
def probe_folder(tmp_path, monkeypatch):
    """Makes probe.py importable here and in new processes. Returns where it leaves its notes."""
    code, notes = tmp_path / "probe_code", tmp_path / "probe_notes"
    code.mkdir()
    notes.mkdir()
    shutil.copy(Path(__file__).with_name("probe.py"), code)
    monkeypatch.syspath_prepend(code)
    monkeypatch.setenv("PYTHONPATH", str(code))
    monkeypatch.setenv("PROBE_FOLDER", str(notes))
    return notes
