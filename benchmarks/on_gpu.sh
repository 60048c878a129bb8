#!/usr/bin/env bash
# Every GPU check and figure, the most important first. `make benchmark-gpu` runs this.
# Each figure is added to the file given as it comes; a failure does not stop the lines after it.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python} out=${1:-checkpoints/gpu-benchmarks.log} status=0
mkdir -p "$(dirname "$out")"

# All commands share one saved model and one compile cache.
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export BENCHMARK_MODELS=$scratch PYTHONUNBUFFERED=1
export TORCHINDUCTOR_CACHE_DIR=${TORCHINDUCTOR_CACHE_DIR:-$scratch/compiled}

run() { echo "# at $SECONDS s: $*" | tee -a "$out"; "$python" "$@" 2>&1 | tee -a "$out" || status=1; }

run benchmarks/agreement.py --weights lora
run benchmarks/iteration.py --weights lora
run benchmarks/iteration.py
run benchmarks/iteration.py --weights lora --config conf/method/grpo.yaml
run benchmarks/iteration.py --workload full-yaml
run benchmarks/agreement.py
run benchmarks/iteration.py --weights qlora
run -m pytest -m gpu -q
run -m rwm_lit.fit --config conf/quickstart.yaml --run_dir "$scratch/quickstart"
run benchmarks/iteration.py --baseline
for option in --workload={ragged,long-replies} --episodes={8,512,1280}; do
    run benchmarks/iteration.py "$option"
done
exit "$status"
