"""Kill a run at random moments, and check that it ends as an unbroken one does.

    python benchmarks/kills.py [--kills 20] [--ranks 4]

Each kill is a SIGKILL, of all ranks. The first falls in the warm start. Each other one waits for a
new checkpoint, so that it falls in a rollout, update, validation or save, however slow a start is.
"""

import argparse
import json
import logging
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from rwm_lit.runs.checkpoint import load_checkpoint

ITERATIONS, EVERY = 80, 2
OPTIONS = {
    "warm_start.steps": 10,
    "model.repeat_format": False,
    "model.sampling.max_reply_tokens": 6,
    "model.sampling.val_max_reply_tokens": 6,
    "data.env.name": "frozenlake",
    "trainer.max_epochs": ITERATIONS,
    "checkpoint_every": EVERY,
    "ckpt_path": "last",
}


def start(folder: Path, options: dict) -> subprocess.Popen[str]:
    """Returns once the run has said that it starts or resumes."""
    command = [sys.executable, "-u", "-m", "rwm_lit.fit", f"--run_dir={folder}"]
    command += ["--config=conf/full.yaml", "--config=conf/smoke.yaml"]
    command += [f"--{name}={value}" for name, value in options.items()]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    process = subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, text=True, start_new_session=True
    )
    assert " the run in " in process.stdout.readline(), "the run failed, or ended before the kills"
    return process


def finish(folder: Path, options: dict) -> float:
    process, started = start(folder, options), time.monotonic()
    process.communicate()
    assert process.returncode == 0
    return time.monotonic() - started


def wait_for_save(last: Path, process: subprocess.Popen[str]) -> None:
    def stamp() -> int:
        return last.stat().st_mtime_ns if last.exists() else 0

    before = stamp()
    while stamp() == before:
        assert process.poll() is None, "the run failed, or ended before the kills"
        time.sleep(0.05)


def curve(folder: Path) -> list[tuple[int, float]]:
    events = EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    logged = "loss/value" in events.Tags()["scalars"]
    return [(event.step, event.value) for event in events.Scalars("loss/value")] if logged else []


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--ranks", type=int, default=1)
    logging.disable(logging.WARNING)  # TensorBoard remarks on each restart
    args, rng, saved = parser.parse_args(), random.Random(0), []
    kills, options = args.kills, OPTIONS | {"trainer.devices": args.ranks}
    with tempfile.TemporaryDirectory() as temporary:
        whole, killed = Path(temporary, "whole"), Path(temporary, "killed")
        seconds = finish(whole, options)
        last = killed / "last.ckpt"
        for number in range(kills):
            process = start(killed, options)
            if number:
                wait_for_save(last, process)
                time.sleep(rng.uniform(0, EVERY * seconds / ITERATIONS))
            else:
                next(line for line in process.stdout if line.startswith("warm start"))
            os.killpg(process.pid, signal.SIGKILL)
            process.communicate()
            saved.append(load_checkpoint(last)["iteration"] if last.exists() else -1)
            reached = max((step for step, _ in curve(killed)), default=0)
            assert reached - max(0, saved[-1]) <= EVERY, "more was lost than since the last save"
        assert saved == sorted(saved)
        finish(killed, options)
        weights = (load_checkpoint(run / "last.ckpt")["state_dict"] for run in (whole, killed))
        torch.testing.assert_close(*weights, atol=0, rtol=0)
        assert curve(killed) == curve(whole), "TensorBoard shows another curve"
    print(json.dumps({"same_weights_and_curve_after_kills": kills, "saved_iterations": saved}))


if __name__ == "__main__":
    main()
