"""Each command's seconds and peak memory as a user runs it, start-up included.

    python benchmarks/commands.py RUN

RUN is a finished run of the tiny model. It is only read.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

COMMANDS = "fit", "evaluate", "report", "view", "play", "export", "doctor"


def timed(label: str, name: str, *arguments: object) -> None:
    command, start = [sys.executable, "-m", f"rwm_lit.{name}", *map(str, arguments)], time.time()
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, f"{name} failed"
    gigabytes = usage.ru_maxrss * 1024 / 1e9
    print(f"{name:9}{label:24}{time.time() - start:6.2f} s {gigabytes:5.2f} GB", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    config = f"--config={run / 'config.yaml'}"
    for name in COMMANDS:
        timed("--help", name, "--help")
    with tempfile.TemporaryDirectory() as temporary:
        out = Path(temporary)
        for episodes in 128, 1280:
            label, result = f"{episodes} episodes", out / f"{episodes}.json"
            timed(label, "evaluate", run, "--split=val", f"--episodes={episodes}", "--out", result)
            timed(label, "view", result)
        timed("one result", "report", result, f"--out={out}")
        timed("12 results", "report", "results/efficiency", f"--out={out}")
        timed("", "export", run, f"--out={out / 'model'}")
        timed("", "doctor", config, "--ckpt_path=last")
        timed("to its first prompt", "play", config)
        last = EventAccumulator(str(run)).Reload().Scalars("time/iteration")[-1].step
        for episodes in 128, 512, 1280:
            branch = f"--run_dir={out / str(episodes)}", f"--ckpt_path={run / 'last.ckpt'}"
            sizes = f"--data.episodes={episodes}", f"--trainer.max_epochs={last + 2}"
            timed(f"2 x {episodes} episodes", "fit", config, *branch, *sizes)
            events = EventAccumulator(str(out / str(episodes))).Reload()
            seconds = events.Scalars("time/iteration")[-1].value
            print(f"{'':9}{'the second iteration':24}{seconds:6.2f} s")


if __name__ == "__main__":
    main()
