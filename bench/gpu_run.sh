#!/usr/bin/env bash
# A whole GPU run in 20 minutes, with the Python on the PATH. It installs nothing.
#   bash bench/gpu_run.sh [tests] [sweep] [benchmark]      (all three by default)
# Logs and results go to $OUT, or to runs/gpu. A benchmark that runs out of time keeps its rows.
set -uo pipefail
cd "$(dirname "$0")/.."
out=${OUT:-runs/gpu}
mkdir -p "$out"
python -c 'import sys, torch; sys.exit(None if torch.cuda.is_available() else "PyTorch sees no GPU")' || exit 1

tests() { timeout 480 python -m pytest -q -n 12 --dist loadgroup -k "triton or test_gpu" --ignore tests/triton_backend/test_triton_budgets.py; }
sweep() { timeout 200 python -m bench sweep --seconds 180 --out "$out"; }
benchmark() { timeout 520 python -m bench run headline --seconds 490 --out "$out"; }

status=0
for part in ${*:-tests sweep benchmark}; do
  case $part in
    tests | sweep | benchmark) "$part" 2>&1 | tee "$out/$part.log" | tail -n 40 || status=1 ;;
    *) echo "a part must be tests, sweep or benchmark; got $part" >&2 && exit 2 ;;
  esac
done
exit $status
