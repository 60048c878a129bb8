"""Seconds by phase and peak memory for one iteration of the real `fit` loop.

    python benchmarks/iteration.py --baseline               # one GPU, the 3B size, full weights
    python benchmarks/iteration.py --weights lora --workload ragged
    python benchmarks/iteration.py --size toy --device cpu --baseline

Other options go to `fit`. The first iteration warms up and compiles, and is reported apart.
Like the baseline, this neither validates nor saves.
"""

import argparse
import json
import logging
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import Any

import stock_step
import torch
import transformers
from lightning import Callback, Trainer
from workload import WORKLOADS, ScriptedRunner, Workload, model_folder, with_baseline_lengths

from rwm_lit.cli.common import command
from rwm_lit.episode import Attribution
from rwm_lit.rollout.batching import Rollout, sequences_of
from rwm_lit.setup.prepare import plan_for
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.training.callbacks.checkpoints import Checkpoints
from rwm_lit.training.callbacks.validation import Validation
from rwm_lit.utils.seeding import Stream

PRESETS = {"full": "full", "lora": "model/qwen_lora", "qlora": "model/qwen_qlora"}


class Phases(Callback):
    """Also checks that the work done is the workload."""

    def __init__(self, lengths: list[list[int]]) -> None:
        self._lengths = lengths
        self.seconds: list[dict[str, float]] = []
        self.work: dict[str, float] = {}

    def on_train_epoch_start(self, trainer: Trainer, agent: Any) -> None:
        self._start = time.perf_counter()

    def on_train_batch_end(
        self, trainer: Trainer, agent: Any, _: Any, rollout: Any, __: int
    ) -> None:
        phases, total = dict(rollout.timer.seconds), time.perf_counter() - self._start
        self.seconds.append(phases | {"other": total - sum(phases.values()), "total": total})
        self.work = self._count(rollout)
        self.work["sampler_gap"] = round(float(trainer.callback_metrics["policy/sampler_gap"]), 4)
        print(f"iteration {len(self.seconds)}: {total:.2f} s", file=sys.stderr, flush=True)
        assert not trainer.callback_metrics["skipped/actor"], "an update was skipped"

    def _count(self, rollout: Rollout) -> dict[str, float]:
        episodes = rollout.episodes
        assert [[len(turn.reply.ids) for turn in e.turns] for e in episodes] == self._lengths
        pairs = {
            (turn.trace.belief, following.trace.belief)
            for e in episodes
            for turn, following in zip(e.turns, e.turns[1:], strict=False)
            if isinstance(turn.attribution, Attribution)
        }
        return {
            "tokens": sum(len(row.prefix + row.ids) for e in episodes for row in sequences_of(e)),
            "distinct_images": len({turn.observation.key for turn in rollout.turns()}),
            "distinct_belief_pairs": len(pairs),
        }


def prepare(
    folder: Path, size: str, device: str, weights: str, workload: Workload, options: list[str]
) -> FitCLI:
    """`fit`, with the model in `folder` and scripted episodes."""
    settings = {
        "run_dir": tempfile.mkdtemp(dir=folder),
        "trainer.accelerator": device,
        "trainer.devices": 1,
        "trainer.enable_progress_bar": False,
        "data.episodes": workload.episodes,
        "model.backbone.name": folder,
        "model.backbone.precision": "bf16",
        "model.backbone.image_size": workload.image_size,
        "model.backbone.train_vision": workload.train_vision,
        "model.sampling.max_reply_tokens": workload.reply_tokens[1],
    }
    presets = [f"--config=conf/{name}.yaml" for name in ("full", PRESETS[weights])]
    run = FitCLI([*presets, *(f"--{name}={x}" for name, x in settings.items()), *options])
    spec, lengths = run.spec, workload.reply_lengths(size)
    context = with_baseline_lengths(spec.contexts["sokoban"], spec.family.image_side**2)
    spec.contexts["sokoban"] = context
    spec.plan = plan_for(run.model, spec.family, [context], spec.max_reply_tokens, run.machine)
    run.datamodule.runner = lambda policy, index, level=None: ScriptedRunner(
        context, policy.rng(Stream.TRAINING, index), lengths[index]
    )
    callbacks = run.trainer.callbacks
    callbacks[:] = [c for c in callbacks if not isinstance(c, Validation | Checkpoints)]
    return run


def measure(args: argparse.Namespace, options: list[str]) -> dict[str, Any]:
    workload = replace(WORKLOADS[args.workload], episodes=args.episodes)
    timer = Phases(workload.reply_lengths(args.size))
    with model_folder(args.size, args.device) as folder:
        options = [f"--trainer.max_epochs={1 + args.iterations}", *options]
        run = prepare(folder, args.size, args.device, args.weights, workload, options)
        run.trainer.callbacks.append(timer)
        run.fit()
    first, *timed = timer.seconds
    report = {
        "device": torch.cuda.get_device_name() if args.device == "cuda" else "cpu",
        **{name: vars(args)[name] for name in ("size", "weights", "workload", "episodes")},
        "engine": str(run.model.spec.plan),
        **timer.work,
        "first_iteration": round(first["total"], 2),
        **{
            phase: round(fmean(seconds[phase] for seconds in timed or [first]), 2)
            for phase in first
        },
        "peak_host_gb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
    }
    report["planned_gb"] = round(run.spec.plan.peak / 1e9, 2)
    if args.device == "cuda":
        report["peak_allocated_gb"] = round(torch.cuda.max_memory_allocated() / 1e9, 2)
        report["peak_reserved_gb"] = round(torch.cuda.max_memory_reserved() / 1e9, 2)
    return report


def baseline(args: argparse.Namespace) -> dict[str, Any]:
    options = f"--size={args.size}", f"--device={args.device}"
    stock = [sys.executable, stock_step.__file__, *options, f"--episodes={args.episodes}"]
    return json.loads(subprocess.check_output(stock))


def quiet() -> None:
    logging.disable(logging.INFO)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--size", choices=stock_step.SIZES, default="3b")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--weights", choices=PRESETS, default="full")
    parser.add_argument("--workload", choices=WORKLOADS, default="standard")
    parser.add_argument("--episodes", type=int, default=128)
    parser.add_argument(
        "--iterations", type=int, default=1, help="after the first; 0 times that one"
    )
    parser.add_argument("--baseline", action="store_true", help="run stock_step.py first")
    args, options = parser.parse_known_args()
    if args.baseline and args.workload != "standard":
        parser.error("the baseline has only the standard workload")
    if args.device == "cuda" and not torch.cuda.is_available():
        parser.error("there is no GPU here; try --size toy --device cpu")
    quiet()

    stock = baseline(args) if args.baseline else None
    print(json.dumps(report := measure(args, options)))
    if stock:
        assert stock["tokens"] == report["tokens"], "the two did different work"
        ratio = round(stock["total"] / report["total"], 2)
        print(json.dumps({"baseline": stock, "times_faster": ratio}))


if __name__ == "__main__":
    with command():
        main()
