"""The episodes that RWM-Plus and answer-only PPO need to pass 0.8, with the tiny model.

    python benchmarks/efficiency.py [--workers N] [TASK ...]

On each task, both methods try the same settings with seed 0 and keep the one that passes soonest on
validation levels. That one then runs on two more seeds. Run it again, and it goes on.
Results go to results/efficiency, and runs to checkpoints/efficiency.
"""

import argparse
import csv
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path

from study import start_worker

from rwm_lit.evaluation.evaluation import Evaluation, Request
from rwm_lit.evaluation.result import Result
from rwm_lit.setup.trainer import FitCLI

HERE, RUNS = Path(__file__).parent, Path("checkpoints/efficiency")
RESULTS = Path("results/efficiency")
GOAL, EPISODES = 0.8, 32  # an iteration
METHODS = {"plus": ["plus"], "answer_only": ["full", "method/vanilla_ppo"]}
# The actor's rate, epochs and mini-batch: half of all combinations, with each value in two of them.
TRIES = (6e-4, 2, 8), (6e-4, 4, 16), (1.2e-3, 2, 16), (1.2e-3, 4, 8)
# The iterations that a run gets, and those between its validations.
TASKS = {"sokoban": (48, 6), "frozenlake": (20, 2)}
LAKE = {"data.env.tile_pixels": 32}


@dataclass(frozen=True)
class Run:
    task: str
    method: str
    tried: tuple[float, int, int]
    seed: int = 0

    @property
    def name(self) -> str:
        return "{}-{}-lr{:g}-e{}-mb{}-seed{}".format(self.task, self.method, *self.tried, self.seed)

    def train(self) -> Path:
        presets = [*METHODS[self.method], f"env/{self.task}", "model/tiny"]
        configs = [*(f"conf/{name}.yaml" for name in presets), HERE / "efficiency.yaml"]
        (rate, epochs, mini_batch), (iterations, every) = self.tried, TASKS[self.task]
        settings = {
            "seed_everything": self.seed,
            "data.episodes": EPISODES,
            "model.actor_lr": rate,
            "model.ppo.epochs": epochs,
            "model.ppo.mini_batch": mini_batch,
            "trainer.max_epochs": iterations,
            "trainer.check_val_every_n_epoch": every,
            "warm_start.shared": RUNS / f"{self.task}-seed{self.seed}.warm",
            "run_dir": RUNS / self.name,
            "ckpt_path": "last",
        } | (LAKE if self.task == "frozenlake" else {})
        options = [f"--{name}={value}" for name, value in settings.items()]
        FitCLI([*(f"--config={path}" for path in configs), *options]).fit()
        return RUNS / self.name

    def curve(self) -> list[dict[str, float]]:
        if not (path := RESULTS / "curves" / f"{self.name}.csv").exists():
            rows = (self.train() / "validation.csv").read_text()
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(rows)
        rows = csv.DictReader(path.read_text().splitlines())
        return [{name: float(x) for name, x in row.items() if x} for row in rows]

    def standing(self) -> tuple[float, float]:
        """Lower is better: the episodes to the goal, and then the mean of the curve."""
        curve = self.curve()
        passed = (row["iteration"] * EPISODES for row in curve if row["success"] > GOAL)
        return next(passed, float("inf")), -sum(row["success"] for row in curve) / len(curve)

    def row(self) -> str:
        if not (path := RESULTS / f"{self.task}-{self.method}-seed{self.seed}.json").exists():
            Evaluation(Request(str(self.train()))).run()[0].write(path)
        result, episodes = Result.read(path), self.standing()[0]
        cells = [
            *(self.task, self.method, "{:g}, {}, {}".format(*self.tried), self.seed),
            f"{episodes:g}" if episodes < float("inf") else f"over {result.iteration * EPISODES}",
            f"{result.success:.2f}",
            *(
                f"{result.metrics.get(k, float('nan')):.3f}"
                for k in ("belief_accuracy", "format_rate")
            ),
        ]
        return f"| {' | '.join(map(str, cells))} |"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="runs at once")
    args = parser.parse_args()
    spawn = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(args.workers, spawn, start_worker) as pool:
        tries = [[Run(t, m, tried) for tried in TRIES] for t in args.tasks for m in METHODS]
        everything = [run for own in tries for run in own]
        standing = dict(zip(everything, pool.map(Run.standing, everything), strict=True))
        best = [min(own, key=standing.__getitem__) for own in tries]
        runs = [replace(run, seed=seed) for run in best for seed in range(3)]
        print("| task | method | settings | seed | episodes | test | beliefs | format |")
        for row in pool.map(Run.row, runs):
            print(row, flush=True)


if __name__ == "__main__":
    main()
