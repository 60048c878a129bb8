"""Time and peak memory of `fit` as episodes grow, on an 8x8 lake with the tiny model.

    python benchmarks/horizon.py [--turns 4 32] [SETTING ...]

The lake has no holes and a far goal, so that episodes last. Each length is a process of its own,
which has a short warm start and then one iteration of conf/plus.yaml: 128 episodes, one epoch.
"""

import argparse
import os
import subprocess
import sys
import tempfile

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SETTINGS = [
    *(f"--config=conf/{name}.yaml" for name in ("plus", "env/frozenlake", "model/tiny")),
    *("--data.env.size=8", "--data.env.hole_probability=0"),
    *("--data.env.min_moves=9", "--data.env.max_moves=14", "--data.val_episodes=16"),
    *("--warm_start.steps=150", "--warm_start.episodes=4", "--warm_start.lr=5e-3"),
    *("--warm_start.single_turn_share=0.7", "--trainer.max_epochs=1", "--model.ppo.epochs=1"),
]


def measure(turns: int, options: list[str]) -> str:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "rwm_lit.fit", *SETTINGS, f"--run_dir={folder}"]
        command += [f"--data.env.max_turns={turns}", *options]
        _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
        assert status == 0, f"this failed: {' '.join(command)}"
        events = EventAccumulator(folder).Reload()
    played, seconds = (events.Scalars(tag)[0].value for tag in ("train/turns", "time/iteration"))
    return (
        f"{turns} turns: {played:.1f} played, {seconds:.1f} s, {seconds / played:.2f} s a turn, "
        f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--turns", type=int, nargs="+", default=[4, 32])
    args, options = parser.parse_known_args()
    for turns in args.turns:
        print(measure(turns, options), flush=True)


if __name__ == "__main__":
    main()
