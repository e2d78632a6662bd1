#!/bin/sh
# The project's tests on a machine without a GPU. It needs gems and pytest.
set -eu
cd "$(dirname "$0")"

gems lint gated_norm.py
# Every load and store is checked for bounds and races.
GEMS_CHECK=1 gems run --cuda-on-cpu -m pytest "$@"
