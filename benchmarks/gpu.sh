#!/usr/bin/env bash
# Runs the GPU tests, then the training benchmark on a random model of Qwen3-4B's size. It downloads
# nothing, and installs nothing outside a temporary folder.
#
#   benchmarks/gpu.sh --pack 3.12   Where pip works: saves the project and gpu-requirements.txt as
#                                   wheels for that Python, in the folder .whl.
#   benchmarks/gpu.sh               On the GPU machine, with the folder .whl unless it has those.
#   benchmarks/gpu.sh --profiles    Runs gpu_profiles.py instead. QLoRA also needs bitsandbytes.
#   benchmarks/gpu.sh --rehearse    The same steps on a CPU, with a toy model.
set -euo pipefail
cd "$(dirname "$0")/.."

if [[ ${1:-} == --pack ]]; then
  rm -rf .whl
  python3 -m pip wheel --quiet --no-deps --wheel-dir .whl .
  platforms=(--platform=manylinux{2014,_2_17,_2_28,_2_31,_2_34}_x86_64)
  exec python3 -m pip download --quiet --no-deps --only-binary=:all: --dest .whl \
    --python-version "${2:?Name the Python version of the GPU machine}" "${platforms[@]}" \
    --constraint constraints.txt \
    --requirement benchmarks/gpu-requirements.txt
fi

site=$(mktemp -d)
trap 'rm -rf "$site"' EXIT
if [[ -d .whl ]]; then
  python3 -m pip install --quiet --no-index --no-deps --no-compile --target "$site" .whl/*.whl
fi
export PYTHONPATH=$PWD/pipeline:$PWD/train:$PWD/serve:$site PYTHONUNBUFFERED=1 HF_HUB_OFFLINE=1

if [[ ${1:-} == --profiles ]]; then
  python3 benchmarks/gpu_profiles.py "${@:2}"
  exit
fi

tests=(tests/train/test_packing.py tests/train/test_training.py)
sizes=(--random-model qwen3-4b --steps 3 --pack-tokens 5120 --stock-tokens 9000)
if [[ ${1:-} == --rehearse ]]; then
  shift
  python3 -m pytest "${tests[@]}" -k "gpu or no_new_training"
  sizes=(--random-model toy --prompts 200)
else
  python3 -c "import sys, torch; torch.cuda.is_available() or sys.exit('There is no CUDA device.')"
  python3 -m pytest "${tests[@]}" -m gpu
fi
# This trains, serves with the embedded engine and verifies, on the GPU if there is one.
python3 -m pytest tests/pipeline/serving/test_verify.py -k the_trained_model_passes
python3 benchmarks/train_speed.py --json --config configs/stocks.yaml "${sizes[@]}" "$@"
