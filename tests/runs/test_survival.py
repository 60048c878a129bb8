"""Signals, full disks and lack of memory. benchmarks/kills.py adds `kill -9`."""

import os
import pickle
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
from helpers import BRIEF, assert_same_run, fit, load

from rwm_lit.cli.common import explain
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.training.warm_start.trainer import SupervisedTrainer


@pytest.mark.parametrize("kind", ["plain", "shared", "perception"])
def test_a_warm_start_that_is_stopped_goes_on_exactly(folders, tmp_path, monkeypatch, kind):
    def args(name):
        sharing = [f"--warm_start.shared={tmp_path / name}.warm"] * (kind == "shared")
        settings = "--warm_start.steps=5", "--warm_start.probe_weight=1", "--ckpt_path=last"
        if kind == "perception":
            stages = "steps=2", "perception_steps=3", "perception_blocks=1", "distinct_episodes=8"
            settings += tuple(f"--warm_start.{setting}" for setting in stages)
            settings += (
                f"--model.backbone.name={folders['smolvlm']}",
                "--model.backbone.train_vision=false",
            )
        return tmp_path / name, *BRIEF, *settings, *sharing

    fit(*args("whole"))
    update, steps = SupervisedTrainer._update, []

    def update_and_signal(course, *stage):
        steps.append(course.step)
        update(course, *stage)
        if steps == [0, 1]:
            signal.raise_signal(signal.SIGTERM)

    monkeypatch.setattr(SupervisedTrainer, "_update", update_and_signal)
    with pytest.raises(SystemExit, match="143"):
        fit(*args("cut"))
    with pytest.raises(UserError, match=r"warm_start\.lr is 0\.1, but the warm start"):
        fit(*args("cut"), "--warm_start.lr=0.1")
    fit(*args("cut"))
    assert steps == [0, 1, 2, 3, 4]
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert not (tmp_path / "cut/warm_start.pt").exists()


def test_a_disk_that_fills_up_gives_one_line_and_the_run_resumes(tmp_path):
    """The limit on a file's size stands in for the disk: writes past it fail in the same place."""
    fit(tmp_path / "whole", *BRIEF, "--checkpoint_every=1")
    args = *BRIEF, "--checkpoint_every=1", "--ckpt_path=last"
    fit(tmp_path / "cut", *args, "--trainer.max_epochs=1")
    command = [sys.executable, "-m", "rwm_lit.fit", "--config=conf/full.yaml", *args]
    command += ["--trainer.accelerator=cpu", f"--run_dir={tmp_path / 'cut'}"]
    limited = ["sh", "-c", 'ulimit -f 2000; exec "$@"', "sh", *command]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    done = subprocess.run(limited, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert done.stderr.startswith("error: cannot write")
    assert done.stderr.count("\n") == 1
    assert load(tmp_path / "cut/last.ckpt")["iteration"] == 1
    fit(tmp_path / "cut", *args)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_a_run_whose_checkpoints_cannot_fit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1e6))
    with pytest.raises(UserError, match=r"checkpoints need 0\.0\d GB"):
        fit(tmp_path, *BRIEF)


def test_running_out_of_memory_names_the_settings():
    with pytest.raises(RuntimeError) as failure:
        torch.empty(2**55)
    for error in failure.value, MemoryError(), torch.OutOfMemoryError("CUDA out of memory"):
        assert "model.engine.token_budget" in explain(error)
    assert explain(RuntimeError("a bug")) is None


class MakesAFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (str(self.path),)


def test_loading_a_checkpoint_runs_no_code_from_it(smoke_run, tmp_path):
    extra = {"note": MakesAFolder(tmp_path / "made")}
    torch.save(load(smoke_run.folder / "last.ckpt") | extra, path := tmp_path / "odd.ckpt")
    with pytest.raises(UserError, match="not an rwm_lit checkpoint"):
        fit(tmp_path / "run", *BRIEF, f"--ckpt_path={path}")
    with pytest.raises(UserError, match="not an rwm_lit checkpoint"):
        evaluate([str(path)])
    assert not (tmp_path / "made").exists()
    pickle.loads(pickle.dumps(extra))
    assert (tmp_path / "made").exists()
