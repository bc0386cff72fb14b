"""What a Spark cluster needs, without one. `python -m benchmarks.spark_cluster` runs the real thing."""

import contextlib
import json
import subprocess
import sys
import time
import tomllib
from concurrent.futures import ThreadPoolExecutor

import grpc
import psutil
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_provision_api_pb2, beam_provision_api_pb2_grpc
from apache_beam.runners.worker import sdk_worker_main

from beam_pipeline import BuildError
from beam_pipeline.runners import spark, spark_job_server, worker_process
from tests.processes import ROOT

CLUSTER = ["--spark_master_url=spark://127.0.0.1:1", f"--spark_job_server_jar={__file__}"]


@pytest.fixture
def changes_for(monkeypatch):
    monkeypatch.setattr(spark, "job_server", lambda _: contextlib.nullcontext("127.0.0.1:2"))

    def changes(*flags, workers=None):
        with spark.defaults(PipelineOptions([*CLUSTER, "--job_server_java_launcher=true", *flags]), workers) as made:
            return made

    return changes


def test_a_cluster_needs_only_its_address(changes_for):
    changes = changes_for()
    scripts = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]
    assert changes["environment_type"] == "PROCESS"
    assert scripts[json.loads(changes["environment_config"])["command"]] == f"{worker_process.__name__}:main"
    assert changes["sdk_worker_parallelism"] == 0
    assert changes["job_server_jvm_properties"] == ["-Dspark.default.parallelism=64", "-Dspark.locality.wait=0"]


def test_the_users_settings_overrule_the_defaults(changes_for):
    parallelism = "-Dspark.default.parallelism=9"
    assert changes_for(f"--job_server_jvm_properties={parallelism}")["job_server_jvm_properties"][-1] == parallelism
    assert "sdk_worker_parallelism" not in changes_for("--sdk_worker_parallelism=3")
    assert changes_for(workers=1)["sdk_worker_parallelism"] == 1
    assert "environment_config" not in changes_for("--environment_options=process_command=/mine")
    assert not {"environment_type", "environment_config"} & set(changes_for("--environment_type=DOCKER"))
    assert "job_endpoint" not in changes_for("--job_endpoint=127.0.0.1:3")


def test_a_job_server_that_cannot_start_is_quoted(tmp_path):
    (java := tmp_path / "java").write_text("#!/bin/sh\necho Invalid heap size >&2\nexit 3\n")
    java.chmod(0o755)
    options = PipelineOptions([*CLUSTER, f"--job_server_java_launcher={java}"])
    with pytest.raises(BuildError, match=r"status 3\.\nInvalid heap size"), spark_job_server.job_server(options):
        pass


def test_the_job_server_ends_with_the_build():
    with spark_job_server.tied_to_this_process(["sleep", "600"]) as server:
        assert server.poll() is None
    assert server.returncode is not None


@pytest.mark.slow
def test_the_job_server_ends_with_a_launcher_that_is_killed():
    script = (
        "from beam_pipeline.runners.spark_job_server import tied_to_this_process\n"
        "with tied_to_this_process(['sleep', '600']) as server:\n"
        "    print(server.pid, flush=True)\n"
        "    server.wait()\n"
    )
    with psutil.Popen([sys.executable, "-c", script], cwd=ROOT, stdout=subprocess.PIPE) as launcher:
        server = psutil.Process(int(launcher.stdout.readline()))
        launcher.kill()
    deadline = time.monotonic() + 120
    with contextlib.suppress(psutil.NoSuchProcess):
        while server.status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
            time.sleep(0.02)


@pytest.mark.parametrize(("asked", "level"), [(None, "WARNING"), ("INFO", "WARNING"), ("DEBUG", "DEBUG")])
def test_a_worker_gets_the_jobs_options_from_its_executor(asked, level):
    class Executor(beam_provision_api_pb2_grpc.ProvisionServiceServicer):
        def GetProvisionInfo(self, _request, context):
            answer = beam_provision_api_pb2.GetProvisionInfoResponse()
            answer.info.control_endpoint.url = f"control-of-{dict(context.invocation_metadata())['worker_id']}"
            answer.info.pipeline_options["beam:option:s3_endpoint_url:v1"] = "http://127.0.0.1:4"
            if asked:
                answer.info.pipeline_options["beam:option:default_sdk_harness_log_level:v1"] = asked
            return answer

    server = grpc.server(ThreadPoolExecutor(1))
    beam_provision_api_pb2_grpc.add_ProvisionServiceServicer_to_server(Executor(), server)
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        variables = worker_process.worker_variables("1-2", f"127.0.0.1:{port}")
    finally:
        server.stop(None).wait()
    assert "control-of-1-2" in variables["CONTROL_API_SERVICE_DESCRIPTOR"]
    assert sdk_worker_main._load_pipeline_options(variables["PIPELINE_OPTIONS"]) == {
        "s3_endpoint_url": "http://127.0.0.1:4",
        "default_sdk_harness_log_level": level,
    }
