#!/usr/bin/env bash
# Sets up .venv and the reference libraries. Then lints, type-checks and tests; arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
. scripts/environment.sh
set_up_venv
set_up_peers

.venv/bin/ruff check .
.venv/bin/ruff format --check --quiet .
.venv/bin/mypy
.venv/bin/python -m pytest --numprocesses 2 --dist loadfile --quiet "$@"
