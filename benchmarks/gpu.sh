#!/usr/bin/env bash
# The GPU tests, then the training benchmark on a randomly initialised model of Qwen3-4B's size.
# It downloads nothing and runs in the current environment. `make gpu` sets one up first.
set -euo pipefail
cd "$(dirname "$0")/.."

python -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA device.')"
python -m pytest -m gpu
python benchmarks/train_speed.py --json --random-model qwen3-4b --config configs/stocks.yaml \
  --steps 3 --pack-tokens 5120 --stock-tokens 9000 "$@"
