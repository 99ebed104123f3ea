#!/bin/sh
# Checks and times the emitted CUDA and the wheel in this folder. It needs nvcc, Python 3.12 and PyTorch. See ./run.sh --help.
set -eu
cd "$(dirname "$0")"
python=${PYTHON:-python3}
"$python" -c 'import numpy' 2>/dev/null || "$python" -m zipfile -e numpy-*.whl .
for wheel in unweave-*.whl; do [ ! -f "$wheel" ] || "$python" -m zipfile -e "$wheel" .; done
export PYTHONPATH="$PWD${PYTHONPATH:+:$PYTHONPATH}" XDG_CACHE_HOME="${XDG_CACHE_HOME:-$PWD/cache}"
exec "$python" python/check.py "$@"
