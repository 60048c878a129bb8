"""The memory plan against measured peaks, at the 3B model's width with two layers in each tower.

    python benchmarks/memory.py --weights lora
    python benchmarks/memory.py --device cuda --size 3b --workload full-yaml

A peak is what the phase holds at most: torch's count on a GPU, and on Linux the growth of the
resident set since before the weights loaded. Other options go to `fit`.
"""

import argparse
import json
import re
from dataclasses import replace
from pathlib import Path

import torch
from iteration import PRESETS, prepare, quiet
from lightning import Callback
from workload import WORKLOADS, Workload, model_folder

from rwm_lit.episode import Reply
from rwm_lit.models.memory import Footprint
from rwm_lit.rollout.batching import sequences_of
from rwm_lit.utils import allocator

SAMPLED = 4  # tokens a reply. They are then filled up to the limit, which the plan assumes.
UPDATED = 4  # episodes. The others only fill the rollout's passes, and have one turn.


class Short(Workload):
    def reply_lengths(self, size: str) -> list[list[int]]:
        return [[SAMPLED] * (4 if i < UPDATED else 1) for i in range(self.episodes)]


class Peaks(Callback):
    def __init__(self, device: str, limit: int) -> None:
        self._on_gpu, self._limit, self.found = device == "cuda", limit, {}
        self._before = 0 if self._on_gpu else process_status("VmRSS")

    def on_train_epoch_start(self, trainer, agent) -> None:
        self._take()

    def on_train_batch_start(self, trainer, agent, rollout, _) -> None:
        self.found["rollout"] = self._take()
        rows = [row for episode in rollout.episodes for row in sequences_of(episode)]
        self.cached = len(rows) * min(len(row.prefix + row.ids) for row in rows)
        del rollout.episodes[UPDATED:]
        for turn in rollout.turns():
            turn.reply = Reply([9] * self._limit, [-12.0] * self._limit, turn.reply.text)

    def on_train_batch_end(self, trainer, agent, *_) -> None:
        self.found["update"] = self._take()

    def _take(self) -> float:
        """The peak since the last call."""
        if self._on_gpu:
            peak = torch.cuda.max_memory_allocated()
            torch.cuda.reset_peak_memory_stats()
            return peak
        peak = process_status("VmHWM") - self._before
        allocator.release_freed_memory()
        Path("/proc/self/clear_refs").write_text("5")
        return peak


def process_status(name: str) -> int:
    return 1024 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--size", default="3b-shallow")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cpu")
    parser.add_argument("--weights", choices=PRESETS, default="full")
    parser.add_argument("--workload", choices=["standard", "full-yaml"], default="standard")
    parser.add_argument("--episodes", type=int, default=64)
    args, options = parser.parse_known_args()
    quiet()
    allocator.LIBC.mallopt(
        allocator.M_MMAP_THRESHOLD, 2**16
    )  # so that what is freed leaves the set
    workload = replace(WORKLOADS[args.workload], episodes=args.episodes)
    limit = workload.reply_tokens[1]
    options = ["--trainer.max_epochs=2", *options]
    with model_folder(args.size, args.device) as folder:
        short = Short(**vars(workload))
        run = prepare(folder, args.size, args.device, args.weights, short, options)
        allocator.release_freed_memory()
        run.trainer.callbacks.append(peaks := Peaks(args.device, limit))
        run.fit()  # in the second iteration, all moments exist
    plan = run.spec.plan
    footprint: Footprint = plan.footprint
    planned = {
        "rollout": footprint.sampling(plan.savings) + peaks.cached * footprint.cache_per_token,
        "update": footprint.update(plan.savings),
    }
    found = {
        phase: {
            "planned_gb": round(x / 1e9, 2),
            "measured_gb": round(peaks.found[phase] / 1e9, 2),
            "ratio": round(x / peaks.found[phase], 3),
        }
        for phase, x in planned.items()
    }
    print(json.dumps({"weights": args.weights, "workload": args.workload, **found}))


if __name__ == "__main__":
    main()
