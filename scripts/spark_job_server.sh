#!/usr/bin/env bash
# Assembles Beam's Spark job server in .spark/, where `--runner SparkRunner` finds it. Needs Java and Maven.
set -euo pipefail
cd "$(dirname "$0")/.."
. scripts/environment.sh
set_up_spark
echo "$PWD/.spark/job-server.jar"
