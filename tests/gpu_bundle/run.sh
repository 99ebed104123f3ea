#!/bin/sh
# Checks and times unweave on this machine's GPU. It needs nvcc, PyTorch and NumPy. See run.sh --help.
set -eu
bundle=$(cd "$(dirname "$0")" && pwd)
export PYTHONPATH="$bundle/tests:$bundle/tests/python:$bundle/bench${PYTHONPATH:+:$PYTHONPATH}" PYTHONDONTWRITEBYTECODE=1
exec "${PYTHON:-python3}" "$bundle/tests/gpu_bundle/check.py" "$@"
