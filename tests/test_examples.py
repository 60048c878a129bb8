"""Every example runs."""

import io
import re
import runpy
import sys

import pytest
from helpers import BRIEF, ROOT, Keep, curve, fit

from rwm_lit.config import SimulatorConfig
from rwm_lit.envs import gym_task
from rwm_lit.envs.mix import Mix
from rwm_lit.play import play as play_command
from rwm_lit.setup.settings import Settings


@pytest.mark.parametrize(
    ("name", "pictures", "says"),
    [
        ("babyai", [(40, 40)], "open the "),
        ("clicking", [(48, 96)], ""),
        ("words", [], " "),
        ("cameras", [(32, 48), (16, 48)], ""),
    ],
)
def test_an_example_trains_and_is_played(tmp_path, monkeypatch, capsys, name, pictures, says):
    config = f"--config=examples/{name}.yaml"
    sizes = "--trainer.max_epochs=1", "--data.simulators.workers=0"
    monkeypatch.setattr(gym_task, "FLOOR_EPISODES", 8)
    fit(tmp_path, config, *BRIEF[:-1], *sizes, callbacks=[keep := Keep()])
    seen = keep.rollouts[0][0].turns[0].observation
    assert [picture.shape for picture in seen.images] == pictures
    assert says in seen.briefing
    assert seen.briefing in seen.text
    assert curve(tmp_path, "grad_norm/actor")[1] > 0
    monkeypatch.setattr(sys, "stdin", io.StringIO())
    play_command([config, sizes[1]])
    assert capsys.readouterr().out.count("[image: ") == len(pictures)


def test_the_script_with_its_own_reward(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["own_reward.py", str(tmp_path)])
    runpy.run_path(str(ROOT / "examples/own_reward.py"), run_name="__main__")
    assert curve(tmp_path, "reward/brevity")[2] < 0
    assert re.search(r"success: [01]\.\d+\naction: \w+", capsys.readouterr().out)


def test_rooms_that_only_look_alike_at_first_count_as_unseen():
    env = Settings(["--config=examples/babyai.yaml"]).datamodule.env
    task = Mix(env, SimulatorConfig(workers=0)).first
    starts = [
        {task._course(0, int(x)) for x in task.distinct_levels(s, 128)} for s in ("val", "train")
    ]
    assert starts[0] & starts[1]
    assert not task.repeats_training(task.distinct_levels("val", 128))
    assert task.repeats_training([*task.distinct_levels("val", 8), "3"])
