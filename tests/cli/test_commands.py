"""`play`, `doctor`, and what all commands share."""

import io
import re
import shutil
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from helpers import context_of, make_agent, reply
from PIL import Image

from rwm_lit.cli.terminal import half_blocks
from rwm_lit.doctor import doctor
from rwm_lit.play import play
from rwm_lit.setup.settings import Settings


@pytest.mark.parametrize("name", ["fit", "evaluate", "report", "view", "play", "export", "doctor"])
def test_help_needs_no_torch(name):
    command = [sys.executable, "-X", "importtime", "-m", f"rwm_lit.{name}", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert f"python -m rwm_lit.{name}" in done.stdout
    assert "torch" not in done.stderr


def test_playing_shows_the_prompt_the_action_and_the_rewards(tmp_path, monkeypatch, capsys):
    (tmp_path / "lake.txt").write_text("SFG")
    typed = ["hello", "right", reply("Right", "the goal is to my right", "I am on the goal")]
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n".join(typed)))
    own = f"--data.env.levels={tmp_path / 'lake.txt'}", "--data.env.max_turns=4"
    play(["--config", "conf/env/frozenlake.yaml", *own])
    shown, prompts = capsys.readouterr().out, context_of(make_agent(repeat_format=True)).prompts
    assert prompts.system in shown
    assert any(prompts.turn(2, start=level) in shown for level in "abcdefgh")  # any example
    assert re.findall(r"action: (\w+)", shown) == ["none", "Right", "Right"]
    assert "rewards: success 10, format 0.5, step -0.1, judge 1\n" in shown
    assert shown.endswith("success, with a return of 11.2\n")


def test_playing_ends_quietly_with_its_input(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    play([])
    assert "Turn 1" in capsys.readouterr().out


def test_a_character_shows_two_pixels():
    frame = np.array([[[1, 2, 3], [0, 0, 0]], [[4, 5, 6], [0, 0, 0]]], np.uint8)
    assert half_blocks(frame, 2).startswith("\x1b[38;2;1;2;3;48;2;4;5;6m\N{UPPER HALF BLOCK}")


def test_the_doctor_passes_the_quickstart_and_writes_no_run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert doctor([])
    shown = capsys.readouterr().out
    assert "iterations of 96 episodes, each updating on 12 mini-batches of up to 16" in shown
    assert Image.open(re.search(r"is at (.*\.png)", shown)[1]).size == (128, 128)
    assert not list(tmp_path.iterdir())


def test_the_doctor_gives_a_fix_for_each_failure(folders, tmp_path, monkeypatch, capsys):
    def failures(*args):
        assert not doctor([f"--run_dir={tmp_path / 'run'}", *args])
        return "\n".join(re.findall("^FAIL.*", capsys.readouterr().out, re.M))

    assert "did you mean model.actor_lr" in failures("--model.actor_lrr=1")
    assert "use trainer.max_epochs" in failures("--trainer.max_steps=1")
    monkeypatch.setattr(psutil, "virtual_memory", lambda: SimpleNamespace(available=24e9))
    assert re.search("memory .* needs at least .*smolvlm.yaml", failures("--config=conf/full.yaml"))
    model = shutil.copytree(folders["qwen"], tmp_path / "model")
    (model / "model.safetensors").unlink()
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    monkeypatch.setattr(metadata, "requires", lambda _: ["torch<1"])
    found = failures(f"--model.backbone.name={model}")
    for fix in "pip install 'torch<1'", "copy the model's weights", "choose another --run_dir":
        assert fix in found


def test_the_full_help_shows_no_validators(capsys):
    with pytest.raises(SystemExit):
        Settings(["--help_all"])
    shown = capsys.readouterr().out
    assert "The actor's learning rate." in shown
    assert not re.search("Validator|FieldInfo|Role|Annotated", shown)
