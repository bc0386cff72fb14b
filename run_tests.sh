#!/usr/bin/env bash
# Sets up .venv, the reference libraries and Spark. Then lints, type-checks and tests; arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
. scripts/environment.sh
set_up_venv
set_up_peers
if command -v mvn > /dev/null; then
  set_up_spark
else
  echo "There is no Maven, so the tests that run Spark are skipped." >&2
fi

.venv/bin/ruff check .
.venv/bin/ruff format --check --quiet .
.venv/bin/mypy
.venv/bin/python -m pytest --numprocesses 2 --dist loadfile --quiet "$@"
