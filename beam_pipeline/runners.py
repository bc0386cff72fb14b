"""Choosing and setting up Beam's runner."""

import os
import re
from collections.abc import Sequence
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, StandardOptions

from beam_pipeline.problems import BuildError
from beam_pipeline.spelling import nearest

# Beam's DirectRunner first tries to download Prism. FnApiRunner is the engine that it falls back on.
LOCAL_RUNNER = "FnApiRunner"
_LOCAL_NAMES = ("direct", "switchingdirect", "fnapi")
IN_PROCESS_UP_TO = 64  # images; these are done before a worker process has imported Beam


def pipeline_options(options: PipelineOptions | Sequence[str] | None) -> PipelineOptions:
    """Beam itself only warns of a flag that it does not know."""
    if isinstance(options, PipelineOptions):
        return options
    flags = list(options or ())
    known = beam_flags()
    for flag in (flag.partition("=")[0] for flag in flags if flag.startswith("--")):
        if flag not in known:
            raise BuildError(f"There is no Beam option {flag}. {nearest(flag, known)}")
    return PipelineOptions(flags)


def beam_flags() -> set[str]:
    flags: set[str] = set()

    class Collector:
        def add_argument(self, *names: str, **_: Any) -> None:
            flags.update(names)

        add_value_provider_argument = add_argument

    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(Collector())
    return flags


def is_local(options: PipelineOptions) -> bool:
    runner = options.view_as(StandardOptions).runner or LOCAL_RUNNER
    return str(runner).rpartition(".")[2].lower().removesuffix("runner") in _LOCAL_NAMES


def local_workers(options: PipelineOptions, workers: int | None, image_files: int) -> int:
    if workers is not None and workers < 1:
        raise BuildError(f"--workers must be at least 1, not {workers}.")
    asked = options.view_as(DirectOptions).direct_num_workers
    return workers or (asked if asked > 1 else 1 if 0 < image_files <= IN_PROCESS_UP_TO else _cores())


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def local_pipeline(options: PipelineOptions, workers: int) -> beam.Pipeline:
    """With one worker, it runs in this process."""
    mode = "multi_processing" if workers > 1 else "in_memory"
    chosen = {"runner": LOCAL_RUNNER, "direct_num_workers": workers, "direct_running_mode": mode}
    return beam.Pipeline(options=PipelineOptions([], **options.get_all_options(drop_default=True) | chosen))


def cluster_pipeline(options: PipelineOptions) -> beam.Pipeline:
    try:
        return beam.Pipeline(options=options)
    except ValueError as error:
        raise BuildError(f"Beam refuses the options: {error}") from error


def run(pipeline: beam.Pipeline) -> None:
    """Runs to the end. A worker's exception arrives as the text of its traceback, and is made a BuildError again."""
    try:
        pipeline.run().wait_until_finish()
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        if refusals := re.findall(r"\bBuildError: (.+?)(?: \[while running .*)?$", text, re.MULTILINE):
            raise BuildError(refusals[-1]) from error
        if failures := re.findall(_STORAGE_ERROR, text, re.MULTILINE):
            raise BuildError(
                f"Storage failed: {failures[-1]}. Once that is mended, the same command finishes the build."
            ) from error
        raise


_STORAGE_ERROR = r"\b(?:OS|BeamIO|S3Client|Permission|FileNotFound|NotADirectory)Error: (.+?)(?: \[while running .*)?$"
