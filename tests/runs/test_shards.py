"""Checkpoints in shards, running out of memory on one device, and SLURM's time limit."""

import os
import pickle
import shutil
import signal
import zlib

import pytest
import torch
from helpers import BRIEF, assert_same_run, cli, fit, load
from lightning.pytorch.callbacks import LambdaCallback
from short_of_memory import ShortOfMemory
from torch.testing import assert_close

from rwm_lit.errors import UserError
from rwm_lit.models import plan
from rwm_lit.models.networks import Critic
from rwm_lit.runs import shards
from rwm_lit.runs.checkpoint import load_checkpoint

RESUMED = *BRIEF, "--ckpt_path=last"


@pytest.fixture
def in_shards(monkeypatch):
    monkeypatch.setattr(plan, "LARGEST_FILE", 0)


def parts(folder):
    return sorted(path.name.rpartition("-")[0] for path in folder.glob("shards/*"))


@pytest.mark.parametrize("bits", [32, 8])
def test_a_run_resumes_exactly_from_a_file_into_shards_and_back(tmp_path, monkeypatch, bits):
    options = *RESUMED, f"--model.engine.optimizer_bits={bits}"
    fit(tmp_path / "whole", *options, "--trainer.max_epochs=4")
    for iterations, largest in enumerate([2**31, 0, 0, 2**31], 1):
        monkeypatch.setattr(plan, "LARGEST_FILE", largest)
        fit(tmp_path / "cut", *options, f"--trainer.max_epochs={iterations}")
        assert ("shards" in torch.load(tmp_path / "cut/last.ckpt")) == (not largest)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_the_reference_is_stored_once_and_the_best_has_only_the_policy(tmp_path, in_shards):
    fit(run := tmp_path / "run", *RESUMED, "--trainer.max_epochs=1")
    (reference,) = run.glob("shards/reference-*")
    shutil.copy(run / "last.ckpt", run / "mine")
    fit(run, *RESUMED, "--trainer.max_epochs=3")
    assert list(run.glob("shards/reference-*")) == [reference]
    assert load_checkpoint(run / "mine")["iteration"] == 1
    (run / "mine").unlink()
    shards.remove_unused(run)
    assert parts(run) == ["actor", "actor", "critic", "moments-0", "moments-1", "reference"]
    assert {name.split(".")[0] for name in load(run / "best.ckpt")["state_dict"]} == {
        "actor",
        "reference",
    }
    fit(tmp_path / "branch", *BRIEF, f"--ckpt_path={run / 'best.ckpt'}", "--trainer.max_epochs=4")
    shutil.rmtree(run)
    assert load_checkpoint(tmp_path / "branch/last.ckpt")["iteration"] == 4


def test_a_reference_that_is_the_base_model_is_not_stored(folders, tmp_path, in_shards):
    options = (
        *RESUMED,
        "--warm_start.steps=0",
        f"--model.backbone.name={folders['qwen']}",
        "--model.actor_lr=1e-3",
    )
    fit(tmp_path / "whole", *options)
    fit(tmp_path / "cut", *options, "--trainer.max_epochs=1")
    fit(tmp_path / "cut", *options)
    assert "reference" not in parts(tmp_path / "cut")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_damage_is_found_and_no_code_in_the_metadata_runs(tmp_path, in_shards):
    fit(tmp_path, *RESUMED, "--trainer.max_epochs=1")
    (file,) = tmp_path.glob("shards/critic-*/*.distcp")
    whole = file.read_bytes()
    file.write_bytes(whole[:5000] + bytes(64) + whole[5064:])
    with pytest.raises(UserError, match=r"critic-.* missing or damaged; .*best\.ckpt is whole"):
        fit(tmp_path, *RESUMED)
    file.write_bytes(whole)

    index = torch.load(tmp_path / "last.ckpt")
    file.with_name(".metadata").write_bytes(code := pickle.dumps(os.getpid))
    index["shards"]["critic"]["checksums"][".metadata"] = zlib.crc32(code)
    torch.save(index, tmp_path / "last.ckpt")
    with pytest.raises(UserError, match="getpid"):
        load_checkpoint(tmp_path / "last.ckpt")


def test_a_warm_start_and_a_rollout_that_run_out_of_memory_end_as_undisturbed_ones(tmp_path):
    options = *BRIEF, "--warm_start.optimizer=adamw", "--warm_start.lr=1e-4"
    fit(tmp_path / "plain", *options)
    run = cli(tmp_path / "short", *options)
    run.trainer.callbacks.insert(0, ShortOfMemory(["warm_start", "decode", "backward"]))
    run.fit()
    assert (run.spec.plan.token_budget, run.spec.plan.sampling_cuts) == (1024, 1)
    short, plain = (load(tmp_path / name / "last.ckpt") for name in ("short", "plain"))
    for a, b in zip(short["optimizer_states"], plain["optimizer_states"], strict=True):
        assert_close(a["state"], b["state"], atol=1e-4, rtol=1e-2)


def test_a_pass_that_never_fits_ends_the_run(tmp_path, monkeypatch):
    def too_large(*_):
        raise torch.OutOfMemoryError("CUDA out of memory")

    monkeypatch.setattr(Critic, "forward", too_large)
    with pytest.raises(torch.OutOfMemoryError):
        fit(tmp_path, *BRIEF)


@pytest.mark.parametrize(
    ("number", "asked"), [(signal.SIGUSR1, "requeue 7_2\n"), (signal.SIGTERM, "")]
)
def test_a_slurm_job_saves_and_requeues_itself_at_its_time_limit(
    tmp_path, monkeypatch, number, asked
):
    (record := tmp_path / "asked").touch()
    (tmp_path / "scontrol").write_text(f'#!/bin/sh\necho "$@" > {record}\n')
    (tmp_path / "scontrol").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    for name, value in {"JOB_ID": "9", "ARRAY_JOB_ID": "7", "ARRAY_TASK_ID": "2"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    warning = LambdaCallback(on_train_batch_start=lambda *_: signal.raise_signal(number))
    with pytest.raises(SystemExit):
        fit(tmp_path / "run", *BRIEF, callbacks=[warning])
    assert record.read_text() == asked
    assert load(tmp_path / "run/last.ckpt")["iteration"] == 1
