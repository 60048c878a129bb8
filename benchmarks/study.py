"""The paper's comparisons with the tiny model. Run it again and it skips what has finished.

    python benchmarks/study.py [--workers N]

Each method first tries the same learning rates on FrozenLake's validation levels. Results go to
results/study, and runs to checkpoints/study.
"""

import argparse
import json
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import torch

from rwm_lit.cli.common import quiet_libraries
from rwm_lit.evaluation.evaluation import Evaluation, Request
from rwm_lit.report import report
from rwm_lit.runs.checkpoint import LAST, CheckpointInfo
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.utils.allocator import keep_freed_memory

HERE, RUNS, RESULTS = Path(__file__).parent, Path("checkpoints/study"), Path("results/study")
SEEDS, RATES, FILTERS = (0, 1, 2), (3e-4, 6e-4), (0.1, 0.2)
METHODS = {
    "vanilla_ppo": ["full", "method/vanilla_ppo"],
    "react": ["full", "method/react"],
    "vagen_base": ["full", "method/vagen_base"],
    "rwm_base": ["base"],
    "vagen_full": ["full", "method/vagen_full"],
    "rwm_full": ["full"],
}
ABLATIONS = {
    "frozenlake": ["no_scr", "free_history", "log_likelihood", "token_match"],
    "sokoban": ["alpha_0.5"],
}
UNTRAINED = "untrained"  # the warm start alone


@dataclass(frozen=True)
class Run:
    env: str
    name: str
    seed: int
    rate: float

    def train(self) -> Path:
        folder = RUNS / f"{self.env}-{self.name}-lr{self.rate:g}-seed{self.seed}"
        untrained = self.name == UNTRAINED
        presets = (
            ["full"] if untrained else METHODS.get(self.name, ["full", f"ablation/{self.name}"])
        )
        configs = [f"conf/{name}.yaml" for name in [*presets, "model/tiny"]]
        configs += [HERE / f"study/{name}.yaml" for name in ("common", self.env)]
        settings = {
            "seed_everything": self.seed,
            "model.actor_lr": self.rate,
            "warm_start.shared": RUNS / f"{self.env}-seed{self.seed}.warm",
            "run_dir": folder,
            "ckpt_path": "last",
            "trainer.enable_progress_bar": False,
        } | ({"trainer.max_epochs": 0} if untrained else {})
        options = [f"--{name}={value}" for name, value in settings.items()]
        FitCLI([*(f"--config={path}" for path in configs), *options]).fit()
        return folder

    def validation_score(self) -> float:
        return round(
            fmean(success for _, success in CheckpointInfo.read(self.train() / LAST).curve[-3:]), 4
        )

    def finish(self) -> None:
        tasks = [self.env, "sokoban_hard"] if self.env == "sokoban" else [self.env]
        for task in tasks:
            for threshold in [None, *FILTERS] if self.name == UNTRAINED else [None]:
                name = f"{self.name}_filter_{threshold}" if threshold else self.name
                if not (path := RESULTS / "runs" / f"{name}-{task}-seed{self.seed}.json").exists():
                    request = Request(str(self.train()), [f"--config=conf/env/{task}.yaml"])
                    result, _ = Evaluation(replace(request, filter_threshold=threshold)).run()
                    result.write(path)
                    print(f"{path.stem}: {result.success:.3f}", flush=True)


def start_worker() -> None:
    torch.set_num_threads(1)  # at this size, runs side by side beat threads
    quiet_libraries()
    keep_freed_memory()


def best_rates(pool: ProcessPoolExecutor) -> dict[str, float]:
    if not (path := RESULTS / "tuning.json").exists():
        tries = [Run("frozenlake", name, SEEDS[0], rate) for name in METHODS for rate in RATES]
        scores = iter(pool.map(Run.validation_score, tries))
        found = {name: {rate: next(scores) for rate in RATES} for name in METHODS}
        path.write_text(json.dumps(found, indent=1) + "\n")
    return {name: float(max(s, key=s.get)) for name, s in json.loads(path.read_text()).items()}


def write_report(folder: str, names: list[str], baseline: str) -> None:
    files = [file for name in names for file in sorted(RESULTS.glob(f"runs/{name}-*.json"))]
    report([*map(str, files), f"--baseline={baseline}", f"--out={RESULTS / folder}"])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="runs at once")
    workers = parser.parse_args().workers
    RESULTS.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), start_worker) as pool:
        rates = best_rates(pool)
        runs = [
            Run(env, name, seed, rates.get(name, rates["rwm_full"]))
            for names in ([UNTRAINED], METHODS, None)
            for seed in SEEDS
            for env in reversed(ABLATIONS)
            for name in names or ABLATIONS[env]
        ]
        list(pool.map(Run.finish, runs))
    write_report("methods", [UNTRAINED, *METHODS], "RWM-Full")
    write_report(
        "ablations", ["rwm_full", *ABLATIONS["frozenlake"], *ABLATIONS["sokoban"]], "RWM-Full"
    )
    write_report("filter", [UNTRAINED, *(f"{UNTRAINED}_filter_{x}" for x in FILTERS)], UNTRAINED)


if __name__ == "__main__":
    main()
