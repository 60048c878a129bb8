#!/usr/bin/env bash
# Every GPU check and figure, the most important first. `make benchmark-gpu` runs this.
# Each line's output is added to the file given; a failure does not stop the lines after it.
set -uo pipefail
cd "$(dirname "$0")/.."
python=${PYTHON:-python} out=${1:-checkpoints/gpu-benchmarks.log} status=0

run() { echo "# $*" | tee -a "$out"; "$python" "$@" | tee -a "$out" || status=1; }

run benchmarks/agreement.py
run benchmarks/iteration.py --weights lora
run benchmarks/iteration.py --baseline
run benchmarks/iteration.py --workload full-yaml
run benchmarks/iteration.py --weights qlora
run -m pytest -m gpu -q
run -m rwm_lit.fit --config conf/quickstart.yaml --run_dir "$(mktemp -d)"
for option in --workload={ragged,long-replies} --episodes={8,512,1280}; do
    run benchmarks/iteration.py "$option"
done
exit "$status"
