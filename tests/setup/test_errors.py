"""Bad input is named before any weights load, and nothing is written."""

import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch
from helpers import BRIEF, cli, fit, load, snapshot

from rwm_lit.errors import UserError
from rwm_lit.runs import run_folder
from rwm_lit.training import module


@pytest.fixture
def no_weights(monkeypatch):
    monkeypatch.setattr(module, "ActorCritic", lambda *_: pytest.fail("weights were loaded"))


@pytest.mark.usefixtures("no_weights")
@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("--model.actor_lrr=1", "unknown setting model.actor_lrr; did you mean model.actor_lr"),
        ("--model.alpha=1", "did you mean scr.alpha"),
        ("--model.actor=1", "unknown setting model.actor"),
        ("--model.actor_lr=-1", "model.actor_lr is -1; it must be greater than 0$"),
        ("--model.ppo.clip=nan", "model.ppo.clip is nan"),
        (
            "--data.env.hole_probability=1.5",
            "hole_probability is 1.5; it must be less than or equal to 1$",
        ),
        ("--data.env.size=1000", "data.env.size is 1000; it must be less than or equal to 64$"),
        ("--data.env.name=lake", "data.env.name is lake; it must be one of .*frozenlake"),
        ("--data.env.min_moves=9", "min_moves is 9"),
        ("--trainer.max_epochs=-1", "trainer.max_epochs is -1"),
        ("--trainer.max_steps=5", "use trainer.max_epochs"),
        ("--trainer.precision=bf16-true", "use model.backbone.precision"),
        ("--data.env.boxes=2", "boxes does not apply to frozenlake"),
        ("--trainer.devices=abc", "trainer: "),
        ("--trainer.devices=9", "each of 9 ranks needs one"),
        ("--trainer.strategy=ddp", "must be auto or fsdp"),
        ("--model.backbone.nf4=true", "nf4 needs a lora_rank"),
        ("--model.engine.capture=true", "capture needs a CUDA GPU"),
        ("--trainer.accelerator=abacus", "abacus"),
        ("--model.trace=react", "scr.enabled needs beliefs"),
        ("--config=missing.yaml", "no config file at missing.yaml"),
        ("--ckpt_path=missing.ckpt", "no checkpoint file at missing.ckpt"),
        (f"--ckpt_path={__file__}", "not an rwm_lit checkpoint"),
        ("--model.backbone.name=./missing", "no model folder at ./missing"),
        ("--model.backbone.name=not a hub name", "cannot load model 'not a hub name'"),
    ],
)
def test_a_bad_argument(tmp_path, argument, cause):
    with pytest.raises(UserError, match=cause):
        fit(tmp_path / "run", *BRIEF, argument)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            b"model:\n  ppo:\n    clp: 1\n",
            "line 3: unknown setting model.ppo.clp; did you mean model.ppo.clip",
        ),
        (b"scr:\n  alpha: 1\nscr:\n  enabled: true\n", "line 3: scr is given twice"),
        (b"model:\n\tactor_lr: 1\n", "line 2: not valid YAML"),
        (b"model:\n  actor_lr:1\n", "line 2: expected `name: value`"),
        (b"model:\n  actor_lr:\n", "model.actor_lr"),
        (b"scr:\n  alpha: off\n", "scr.alpha is False; it must be a number$"),
        (b"# caf\xe9\n", "not text in UTF-8"),
    ],
)
def test_a_bad_config_file(tmp_path, content, cause):
    (tmp_path / "mine.yaml").write_bytes(content)
    with pytest.raises(UserError, match=cause):
        cli(tmp_path / "run", *BRIEF, f"--config={tmp_path / 'mine.yaml'}")


@pytest.mark.parametrize(
    ("content", "actor_lr"),
    [
        ("\ufeffmodel:\r\n  actor_lr: 3e-4\r\n".encode(), 3e-4),
        ("model:\n  actor_lr: 3e-4\n".encode("utf-16"), 3e-4),
        (b"model.actor_lr: 0.0003", 3e-4),
        (b"", 1e-6),
        (b"model:\n  # actor_lr: 1\n", 1e-6),
        (b"model:\n  backbone:\n", 1e-6),
    ],
)
def test_config_files_as_people_save_them(tmp_path, content, actor_lr):
    (tmp_path / "réglages.yaml").write_bytes(content)
    agent = cli(tmp_path / "run", *BRIEF, f"--config={tmp_path / 'réglages.yaml'}").model
    assert (agent.rates["actor"], agent.backbone.name) == (actor_lr, "tiny")


def test_a_users_callbacks_join_ours(tmp_path):
    stopper = {
        "class_path": "EarlyStopping",
        "init_args": {"monitor": "val/success", "mode": "max", "patience": 1},
    }
    fit(
        tmp_path,
        *BRIEF,
        "--trainer.max_epochs=9",
        "--trainer.check_val_every_n_epoch=1",
        f"--trainer.callbacks={json.dumps([stopper])}",
    )
    assert load(tmp_path / "last.ckpt")["iteration"] == 2


@pytest.mark.usefixtures("no_weights")
def test_the_papers_preset_is_refused_on_a_small_machine(tmp_path, monkeypatch):
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=24e9))
    with pytest.raises(UserError, match=r"at least \d\d GB.* has 24 GB.*conf/quickstart.yaml"):
        fit(tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("model.safetensors", None, "safetensors"),
        ("model.safetensors", "cut short", "cannot load model"),
        ("chat_template.json", None, "needs a chat template"),
        ("config.json", '{"model_type": "gpt2"}', "is a gpt2"),
    ],
)
def test_a_broken_model_folder(folders, tmp_path, file, content, cause):
    folder = shutil.copytree(folders["qwen"], tmp_path / "model")
    if content is None:
        (folder / file).unlink()
    else:
        (folder / file).write_text(content)
    with pytest.raises(UserError, match=cause):
        fit(tmp_path / "run", *BRIEF, f"--model.backbone.name={folder}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "already in use: continue it with --ckpt_path last"),
        (["--ckpt_path={run}/best.ckpt"], "already in use"),
        (["--ckpt_path=last", "--seed_everything=1"], "seed_everything is 1, but .* with 0"),
        (["--ckpt_path=last", "--data.env.name=frozenlake"], "data.env.name is 'frozenlake'"),
        (["--ckpt_path=last", "--model.backbone.lora_rank=4"], "model.backbone.lora_rank is 4"),
    ],
)
def test_a_finished_run_is_never_overwritten(smoke_run, no_weights, arguments, cause):
    folder, before = smoke_run.folder, snapshot(smoke_run.folder)
    with pytest.raises(UserError, match=cause):
        fit(folder, "--config=conf/smoke.yaml", *(a.format(run=folder) for a in arguments))
    assert snapshot(folder) == before


@pytest.mark.parametrize("arguments", [[], ["--ckpt_path=last"]])
def test_a_folder_of_other_files_is_left_alone(tmp_path, arguments):
    (tmp_path / "config.yaml").write_text("mine")
    with pytest.raises(UserError, match="already in use"):
        fit(tmp_path, *BRIEF, *arguments)
    assert snapshot(tmp_path) == {tmp_path / "config.yaml": b"mine"}


def test_a_run_that_lost_its_last_checkpoint_does_not_start_over(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run.folder, tmp_path / "run")
    (folder / "last.ckpt").unlink()
    with pytest.raises(UserError, match="has lost its last"):
        fit(folder, "--config=conf/smoke.yaml", "--ckpt_path=last")


def test_a_run_stopped_in_its_warm_start_starts_again(tmp_path):
    run_folder.record(tmp_path, "{}")
    fit(tmp_path, *BRIEF, "--ckpt_path=last")
    assert load(tmp_path / "last.ckpt")["iteration"] == 2


def test_a_checkpoint_from_a_later_release(smoke_run, tmp_path):
    torch.save(load(smoke_run.folder / "last.ckpt") | {"format_version": 99}, tmp_path / "new.ckpt")
    with pytest.raises(UserError, match="has format 99"):
        cli(tmp_path / "run", *BRIEF, f"--ckpt_path={tmp_path / 'new.ckpt'}")


def test_the_command_prints_one_line_when_another_run_holds_the_folder(tmp_path):
    command = [
        sys.executable,
        "-m",
        "rwm_lit.fit",
        *BRIEF,
        f"--run_dir={tmp_path}",
        "--ckpt_path=last",
    ]
    with run_folder.locked(tmp_path):
        done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 2
    assert (
        done.stderr == f"error: the run folder {tmp_path} is in use by a run that is still going\n"
    )
