#!/usr/bin/env bash
# Installs Debian's Chromium for the report's browser tests. Without it they are skipped.
set -euo pipefail
command -v chromium > /dev/null && exit 0
if [ "$(id -u)" -ne 0 ] || ! command -v apt-get > /dev/null; then
  echo "chromium is not on PATH, and installing it needs root and apt-get. The browser tests will be skipped." >&2
  exit 0
fi
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends chromium fonts-dejavu-core
