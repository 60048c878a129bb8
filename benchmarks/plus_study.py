"""RWM-Plus against RWM-Full with the tiny model. Run it again and it skips what has finished.

    python benchmarks/plus_study.py [--workers N] [RUN ...]      # such as plus-sokoban-0

Results go to docs/results/plus, and runs to checkpoints/plus.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from study import start_worker

from rwm_lit.checkpoint import LAST
from rwm_lit.cli import FitCLI
from rwm_lit.evaluation.job import Evaluation, Request
from rwm_lit.report import report

RUNS, RESULTS = Path("checkpoints/plus"), Path("docs/results/plus")
ENVS = {"sokoban": [], "frozenlake": ["--data.env.tile_pixels=32"]}
# RWM-Full gets twice the episodes, and the best settings that it tried on validation levels.
OPTIONS = {
    ("plus", "sokoban"): [],
    ("full", "sokoban"): ["--trainer.max_epochs=100", "--model.ppo.epochs=4"],
    ("plus", "frozenlake"): ["--trainer.max_epochs=30"],
    ("full", "frozenlake"): ["--trainer.max_epochs=60", "--model.ppo.epochs=4"],
}
NAMES = [
    f"{method}-{env}-{seed}" for seed in range(3) for env in ENVS for method in ("plus", "full")
]


def train(folder: Path, method: str, env: str, seed: str, *options: str) -> None:
    configs = (f"--config=conf/{name}.yaml" for name in (method, f"env/{env}", "model/tiny"))
    settings = f"--seed_everything={seed}", f"--run_dir={folder}", "--ckpt_path=last"
    FitCLI([*configs, *ENVS[env], *settings, "--trainer.enable_progress_bar=false", *options]).fit()


def warm_start(env: str, seed: str) -> Path:
    """Both presets would train this very one, so they branch from it."""
    if not (path := RUNS / f"{env}-warm-seed{seed}" / LAST).exists():
        train(path.parent, "full", env, seed, "--trainer.max_epochs=0")
    return path


def finish(name: str) -> None:
    (method, env, seed), folder = name.split("-"), RUNS / name
    for task in [env, "sokoban_hard"] if env == "sokoban" else [env]:
        if not (path := RESULTS / "runs" / f"{method}-{task}-seed{seed}.json").exists():
            start = "last" if (folder / LAST).exists() else warm_start(env, seed)
            train(folder, method, env, seed, f"--ckpt_path={start}", *OPTIONS[method, env])
            result, _ = Evaluation(Request(str(folder), [f"--config=conf/env/{task}.yaml"])).run()
            result.write(path)
            print(f"{path.stem}: {result.success:.3f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("runs", nargs="*", help="by default all, and then the report")
    parser.add_argument("--workers", type=int, default=os.cpu_count(), help="runs at once")
    args = parser.parse_args()
    spawn, names = multiprocessing.get_context("spawn"), args.runs or NAMES
    with ProcessPoolExecutor(args.workers, spawn, start_worker) as pool:
        list(pool.map(warm_start, *zip(*{tuple(n.split("-")[1:]) for n in names}, strict=True)))
        list(pool.map(finish, names))
    if not args.runs:
        files = map(str, sorted(RESULTS.glob("runs/*.json")))
        report([*files, "--baseline=RWM-Full", f"--out={RESULTS}"])


if __name__ == "__main__":
    main()
