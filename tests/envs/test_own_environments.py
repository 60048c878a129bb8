"""The how-to in docs/own-tasks.md, on two environments that others wrote."""

import json

import gymnasium
import numpy as np
import pytest
from helpers import BRIEF, ROOT, cli, curve, events, fit

from rwm_lit.config import EnvConfig, RewardConfig
from rwm_lit.envs import gym_task
from rwm_lit.envs.mix import make_task
from rwm_lit.episode import Reply
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.rewards.judge.verdicts import judge
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.setup.settings import Settings
from rwm_lit.setup.stored import StoredPolicy
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts

CLIFFS, ROOM = (f"--config={ROOT}/examples/{name}.yaml" for name in ("cliffwalking", "minigrid"))
CLASS = "--data.env.task=examples.empty_room.EmptyRoom"
QUICK = "--config=conf/smoke.yaml", "--model.repeat_format=false", "--data.env.max_turns=3"
QUICK += "--warm_start.steps=70", "--data.env.size=4", "--trainer.max_epochs=1"
QUICK += "--data.simulators.workers=0", "--warm_start.distinct_episodes=48"


def played(task, *actions):
    prompts = Prompts(task, FORMATS["answer"], False)
    runner = TextRunner(prompts, RewardConfig(environment=1), np.random.default_rng(0), "train")
    runner.start()
    for action in actions:
        runner.answer(Reply([], [], f"<answer>{action}</answer>"))
    return runner


def test_the_how_to_shows_the_examples_as_they_are():
    page = (ROOT / "docs/own-tasks.md").read_text()
    assert (ROOT / "examples/cliffwalking.yaml").read_text() in page
    assert CLASS.replace("=", " ") in page


def test_cliffwalking_is_played_by_its_own_rules():
    task = Settings([CLIFFS]).datamodule.mix.first
    runner = played(task, "Right", "Up", *["Right"] * 11, "Down")
    assert (runner.over, runner.episode.success) == (True, True)
    assert [turn.rewards["environment"] for turn in runner.episode.turns] == [-100, *[-1] * 13]
    stuck = played(task, *["Left"] * 16)
    assert (stuck.over, stuck.episode.success) == (True, False)


def test_cliffwalking_trains_with_scr_and_no_python(tmp_path, monkeypatch):
    monkeypatch.setattr(gym_task, "PROBED_STARTS", 8)
    fit(tmp_path, CLIFFS, *QUICK)
    assert curve(tmp_path, "action/valid")[1] > 0.5
    assert curve(tmp_path, "scr/scored")[1] > 0
    assert curve(tmp_path, "reward/environment")[1] < 0 == curve(tmp_path, "reward/judge")[1]
    assert "val/belief_accuracy" not in events(tmp_path).Tags()["scalars"]
    short = "--episodes=2", "--model.sampling.val_max_reply_tokens=40"
    result = evaluate([str(tmp_path), *short])
    assert (result.task, result.protocol.split) == ("CliffWalking-v1", "train")  # its one start


def test_a_class_adds_a_judge_and_a_solver_and_a_checkpoint_cannot_import_it(tmp_path):
    fit(tmp_path, ROOM, CLASS, *QUICK)
    assert curve(tmp_path, "reward/judge")[1] > 0
    assert 0 < curve(tmp_path, "val/random_floor")[0] < curve(tmp_path, "val/solver_ceiling")[0]
    args = [str(tmp_path), "--episodes=2", "--model.sampling.val_max_reply_tokens=40"]
    with pytest.raises(UserError, match="names code to load"):
        evaluate(args)
    with pytest.raises(UserError, match=r"names code to load .* data\.env\.task"):
        evaluate([*args, ROOM])
    assert "belief_accuracy" in evaluate([*args, f"--config={tmp_path / 'config.yaml'}"]).metrics


def test_a_config_that_is_not_the_runs_own_cannot_change_its_environment_unnoticed(tmp_path):
    fit(tmp_path, ROOM, CLASS, *BRIEF[:-1], "--data.env.text=[]", "--trainer.max_epochs=0")
    with pytest.raises(UserError, match=r"data\.env\.text is None, but .* has \[\]"):
        StoredPolicy.open(str(tmp_path), [ROOM, CLASS])
    own = f"--config={tmp_path / 'config.yaml'}", "--data.env.max_turns=9"
    env = StoredPolicy.open(str(tmp_path), own).settings.datamodule.env
    assert (env.text, env.max_turns) == ([], 9)


def test_the_examples_solver_solves_minigrid_and_its_facts_are_judged(tmp_path):
    result = evaluate(["solver", ROOM, CLASS, "--episodes=24", f"--out={tmp_path / 'out.json'}"])
    assert result.success == result.metrics["progress_actions"] == 1
    lines = (tmp_path / "out.episodes.jsonl").read_text().splitlines()
    assert {json.loads(line)["turns"][-1]["truth_after"][-25:] for line in lines} == {
        "goal 0 right, goal 0 down"
    }
    task = Settings([ROOM, CLASS]).datamodule.mix.first
    truth = played(task).truth
    assert judge(";  ".join(reversed(truth.facts)).upper() + ".", truth, task.kinds).exact
    assert judge(", ".join(truth.facts[:2]), truth, task.kinds).score == pytest.approx(0.8)


def test_success_can_come_from_info():
    class Door(gymnasium.Env):
        metadata = {"render_modes": ["rgb_array"], "render_fps": 1}  # noqa: RUF012
        action_space = observation_space = gymnasium.spaces.Discrete(2, start=1)

        def __init__(self, render_mode):
            self.render_mode = render_mode

        def reset(self, seed, options=None):
            return super().reset(seed=seed) or (1, {})

        def step(self, action):
            return 1, 0.0, True, False, {"opened": action == 2}

        def render(self):
            return np.zeros((4, 4, 3), np.uint8)

    gymnasium.register("Door-v0", Door, disable_env_checker=True)
    settings = {"name": "Door-v0", "max_turns": 2, "instruction": "Open", "actions": ["a", "b"]}
    task = make_task(EnvConfig(**settings, success="info.opened"))
    assert [played(task, action).episode.success for action in "ab"] == [False, True]
    with pytest.raises(UserError, match=r"the last info has \['opened'\]"):
        played(make_task(EnvConfig(**settings, success="info.open")), "b")


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("name=CliffWalkin-v1", "cannot make the environment CliffWalkin-v1.*CliffWalking"),
        ("name=missing_module:Thing-v0", "cannot make the environment"),
        ("name=Pendulum-v1", "data.env.actions does not apply to the action space Box"),
        ("name=sokoban", "instruction does not apply to sokoban"),
        ("actions=[a, b, c, d, e]", "more than the 4"),
        ("actions=[Up, up]", "names must differ"),
        ("success=won", "use reward, info.KEY"),
        ("instruction=null", "instruction is needed"),
        ("task=nowhere.Task", "cannot import data.env.task"),
        ("task=pathlib.Path", "not a subclass of GymTask"),
    ],
)
def test_bad_settings(tmp_path, argument, cause):
    with pytest.raises(UserError, match=cause):
        cli(tmp_path, *BRIEF[:-1], CLIFFS, f"--data.env.{argument}")
