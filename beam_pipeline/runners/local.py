"""Makes pipelines that run on this machine."""

import apache_beam as beam
from apache_beam.options.pipeline_options import DirectOptions, PipelineOptions, SetupOptions, WorkerOptions

from beam_pipeline.files.beam_internals import send_options_to_workers
from beam_pipeline.runners.dealing import DealingRunner
from beam_pipeline.runners.options import LOCAL_RUNNER, with_changes
from runtime_loader.cores import cores

MAX_IMAGES_IN_PROCESS = 64  # So few images are done before a worker process has imported Beam.
_WORKER_SETUP = "beam_pipeline.runners.worker_setup"


def local_workers(options: PipelineOptions, workers: int | None, image_files: int) -> int:
    """Returns the number of worker processes: `workers`, or else Beam's option, or else one for each core.

    The default for a small source is 1. `image_files` is the expected number of images, or 0 if it is unknown.
    """
    requested = options.view_as(DirectOptions).direct_num_workers
    default = 1 if 0 < image_files <= MAX_IMAGES_IN_PROCESS else cores()
    return workers or (requested if requested > 1 else default)


def local_pipeline(options: PipelineOptions, workers: int) -> beam.Pipeline:
    """Returns a pipeline with `workers` worker processes. With one worker, it runs in this process."""
    mode = "multi_processing" if workers > 1 else "in_memory"
    changes = {"runner": LOCAL_RUNNER, "direct_num_workers": workers, "direct_running_mode": mode}
    if workers > 1:
        changes["beam_plugins"] = [*(options.view_as(SetupOptions).beam_plugins or ()), _WORKER_SETUP]
        # Each worker would warn that it has no staged session, which a local job never needs.
        levels = options.view_as(WorkerOptions).sdk_harness_log_level_overrides or {}
        changes["sdk_harness_log_level_overrides"] = {"__main__": "ERROR"} | levels
    pipeline = beam.Pipeline(DealingRunner(), with_changes(options, changes))
    send_options_to_workers(pipeline)
    return pipeline
