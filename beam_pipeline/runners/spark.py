"""The default options for `--runner SparkRunner`."""

import contextlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners.portability.job_server import JavaJarJobServer

from beam_pipeline.files import storage
from beam_pipeline.problems import BuildError
from beam_pipeline.runners.options import with_changes
from beam_pipeline.runners.spark_job_server import job_server
from beam_pipeline.runners.worker_pool import worker_pool
from runtime_loader.cores import cores

ASSEMBLED_JAR = Path(__file__).resolve().parents[2] / ".spark" / "job-server.jar"
# Otherwise Spark stops the Python workers after every stage, and each new one imports Beam and TensorFlow again.
WORKER_IDLE_MILLISECONDS = 3_600_000
_LOCAL_PROPERTIES = [
    "-Dspark.ui.enabled=false",
    "-Dspark.driver.host=127.0.0.1",
    "-Dspark.driver.bindAddress=127.0.0.1",
]
_CLUSTER_PROPERTIES = [
    # Spark's own default is the number of cores that have registered when Beam plans the job, and at least 2.
    "-Dspark.default.parallelism=64",
    # Otherwise the tasks that write shards wait for the host that holds their labels, while the other hosts are idle.
    "-Dspark.locality.wait=0",
]
WORKER_COMMAND = "anchorbeam-worker"


@contextlib.contextmanager
def defaults(options: PipelineOptions, workers: int | None) -> Iterator[dict[str, object]]:
    """Yields the options to change. The job server and the Python workers that they name run until the block ends."""
    given = options.get_all_options()
    changes: dict[str, object] = {
        "environment_cache_millis": given["environment_cache_millis"] or WORKER_IDLE_MILLISECONDS,
    }
    if not given["job_endpoint"]:
        if not shutil.which(given["job_server_java_launcher"]):
            raise BuildError(f"Spark needs Java, and there is no `{given['job_server_java_launcher']}` command.")
        changes["spark_job_server_jar"] = _job_server_jar(given["spark_job_server_jar"], given["jar_cache_dir"])

    local = re.fullmatch(r"local(?:\[(\d+|\*).*\])?", given["spark_master_url"])
    if local and not given["job_endpoint"]:
        if workers:
            changes["spark_master_url"] = f"local[{workers}]"
        workers = workers or (cores() if local[1] == "*" else int(local[1] or 1))
    if workers:
        changes["sdk_worker_parallelism"] = workers
    elif not local and "sdk_worker_parallelism" not in options.get_all_options(drop_default=True):
        changes["sdk_worker_parallelism"] = 0  # Each executor then counts its cores.

    with contextlib.ExitStack() as stack:
        environment = given["environment_type"] or ("LOOPBACK" if local else "PROCESS")
        if environment == "LOOPBACK":
            scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="anchorbeam-"))
            changes["environment_type"] = "EXTERNAL"
            changes["environment_config"] = stack.enter_context(worker_pool(options))
            changes["temp_location"] = given["temp_location"] or scratch
        elif environment == "PROCESS":
            changes["environment_type"] = environment
            if not (given["environment_config"] or given["environment_options"]):
                changes["environment_config"] = json.dumps({"command": WORKER_COMMAND})
        if not (given["job_endpoint"] or given["spark_submit_uber_jar"]):
            # Java takes the last value of a property, so the user's come last.
            properties = _LOCAL_PROPERTIES if local else _CLUSTER_PROPERTIES
            changes["job_server_jvm_properties"] = properties + given["job_server_jvm_properties"]
            changes["job_endpoint"] = stack.enter_context(job_server(with_changes(options, changes)))
        yield changes


def _job_server_jar(named: str | None, cache_folder: str | None) -> str:
    """Returns the local path of the job server's jar: the named one, or the checkout's, or Beam's download."""
    if named and storage.is_local(named) and not os.path.isfile(named):
        raise BuildError(f"--spark_job_server_jar names {named}, which does not exist.")
    if not named and ASSEMBLED_JAR.is_file():
        return str(ASSEMBLED_JAR)
    try:
        url = named or JavaJarJobServer.path_to_beam_jar(":runners:spark:3:job-server:shadowJar")
        return JavaJarJobServer.local_jar(url, cache_folder)
    except (RuntimeError, OSError) as error:
        raise BuildError(
            f"Beam's Spark job server could not be downloaded ({error}). Name a copy with --spark_job_server_jar; "
            "in a checkout of anchorbeam, scripts/spark_job_server.sh assembles one with Maven."
        ) from error
