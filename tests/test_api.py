"""The Python interface, and what users bring through it or through YAML."""

import base64
import io
import json
import math
import shutil

import numpy as np
import pytest
import torch
import yaml
from helpers import BRIEF, ROOT, Keep, cli, corridor, curve, fit, load, options_for
from PIL import Image

from rwm_lit import api
from rwm_lit.config import EnvConfig
from rwm_lit.envs.gym_task import GymTask
from rwm_lit.errors import UserError
from rwm_lit.export import export
from rwm_lit.rollout.batching import sequences_of
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.trace.parser import parse
from rwm_lit.trace.prompts import own_templates, read_templates
from rwm_lit.training.warm_start.trainer import SupervisedTrainer

CONFIGS = "conf/full.yaml", "conf/smoke.yaml"
QUICK = dict(option[2:].split("=") for option in BRIEF[1:]) | {"trainer.accelerator": "cpu"}
SHORT = {"model.sampling.val_max_reply_tokens": 6}


class Brevity(api.Reward):
    name = "brevity"

    def __init__(self, weight: float = 0.01, amounts: str = ""):
        self.weight, self.amounts = weight, amounts

    def __call__(self, episode):
        odd = {
            "nan": [math.nan] * len(episode.turns),
            "one": 1.0,
            "long": [0] * (len(episode.turns) + 1),
            "text": ["x"] * len(episode.turns),
        }
        if self.amounts:
            return odd[self.amounts]
        return [-self.weight * len(turn.reply.ids) for turn in episode.turns]


class Forgetful(Brevity):
    def pay(self, episodes, tasks, policy):
        return map(self, episodes[1:])


def test_an_own_reward_is_paid_logged_and_named_but_never_imported_by_a_checkpoint(tmp_path):
    rewards = [{"class_path": f"{__name__}.Brevity", "init_args": {"weight": 0.5}}]
    run = api.train(CONFIGS, QUICK | {"run_dir": tmp_path, "rewards": rewards})
    tokens = curve(run, "train/reply_tokens")[1] * curve(run, "train/turns")[1]
    assert curve(run, "reward/brevity")[1] == pytest.approx(-0.5 * tokens)
    result = api.evaluate(run, settings=SHORT, episodes=2)
    assert (result.name, result.settings["rewards"][0][:27]) == (
        "RWM-Full, with brevity",
        "brevity: Brevity(weight=0.5",
    )
    assert "brevity" not in next(run.glob("evaluations/*.jsonl")).read_text()


@pytest.mark.parametrize(
    ("rewards", "cause"),
    [
        ([Brevity(amounts="nan")], "brevity reward is nan"),
        ([Brevity(amounts="one")], "brevity reward must give one number for each turn"),
        ([Brevity(amounts="long")], "brevity reward must give one number for each turn"),
        ([Forgetful()], r"brevity reward paid \d+ episodes, of"),
        ([Brevity(amounts="text")], "brevity reward must give one number"),
        ([Brevity(amounts="missing")], "brevity reward raised KeyError"),
        ([Brevity(), Brevity()], "needs a `name`"),
        ([{"class_path": "nowhere.Reward"}], "nowhere"),
    ],
)
def test_a_bad_reward_is_named(tmp_path, rewards, cause):
    with pytest.raises(UserError, match=cause):
        api.train(CONFIGS, QUICK | {"run_dir": tmp_path, "rewards": rewards})


@pytest.mark.parametrize(
    ("model", "env", "options"),
    [
        ("tiny", corridor({"images": ["views"], "max_turns": 4}), ["--model.window=2"]),
        ("qwen", EnvConfig("frozenlake"), ["--warm_start.steps=0", "--model.repeat_format=true"]),
    ],
)
def test_a_loaded_policy_builds_the_tokens_that_training_built(
    folders, tmp_path, monkeypatch, model, env, options
):
    args = *BRIEF, f"--model.backbone.name={folders[model]}", *options_for(env), *options
    fit(tmp_path / "run", *args, "--trainer.max_epochs=1", callbacks=[keep := Keep()])
    export([str(tmp_path / "run"), *options_for(env), f"--out={tmp_path / 'model'}"])
    monkeypatch.setattr(GymTask, "open", lambda *_: pytest.fail("an environment was opened"))
    for policy in map(api.load_policy, (tmp_path / "run", tmp_path / "model")):
        for trained in keep.rollouts[0][:4]:
            live, written = policy.new_episode(), iter(trained.turns)
            monkeypatch.setattr(ModelPlayer, "sample", lambda *_, own=written: {0: next(own).reply})
            for turn in trained.turns:
                step = live.act(
                    [x.frame for x in turn.observation.images], turn.observation.briefing
                )
                assert step.text == turn.reply.text
            ours, theirs = (sequences_of(episode) for episode in (live.episode, trained))
            assert [x.prefix + x.ids for x in ours] == [x.prefix + x.ids for x in theirs]


def test_a_loaded_policy_acts_as_it_did_in_evaluation(tmp_path):
    path, greedy = ROOT / "tests/format_1/last.ckpt", {"model.sampling.val_temperature": 0}
    api.evaluate(path, settings=greedy, episodes=1, out=tmp_path / "out.json")
    turns, live = (
        json.loads((tmp_path / "out.episodes.jsonl").read_text())["turns"],
        api.load_policy(path, greedy).new_episode(),
    )
    for turn in turns:
        step = live.act([Image.open(io.BytesIO(base64.b64decode(turn["frame"].partition(",")[2])))])
        assert (step.text, step.action) == (turn["reply"], turn["action"])
    with pytest.raises(UserError, match="must be a list"):
        api.load_policy(path).new_episode().act(np.zeros((8, 8, 3)))


def test_own_prompts_and_fields_are_stored_with_the_run(tmp_path):
    (path := tmp_path / "mine.yaml").write_text(
        "common:\n  instruction: Skate, {{ tone }}.\n  tone: gently\n"
        "  form:\n    danger: the nearest hole\n"
    )
    own = {
        "model.prompts": path,
        "model.fields": ["observation", "danger", "answer"],
        "ckpt_path": "last",
    }
    settings = QUICK | own | {"run_dir": tmp_path / "run", "trainer.max_epochs": 1}
    run = api.train(CONFIGS, settings)
    path.write_text("common:\n  instruction: Run.\n")
    with pytest.raises(UserError, match=r"model\.prompts has other content"):
        api.train(CONFIGS, settings | {"trainer.max_epochs": 2})
    path.unlink()
    api.train(CONFIGS, settings | {"trainer.max_epochs": 2})
    export([str(run), f"--out={tmp_path / 'model'}"])
    prompts = api.load_policy(tmp_path / "model").policy.contexts["frozenlake"].prompts
    assert prompts.system.startswith("Skate, gently.")
    assert "<danger>the nearest hole</danger></think>" in prompts.system
    text = "<think><observation>a</observation><danger>b</danger></think><answer>Up</answer>"
    trace = parse(text, prompts.form, prompts.task.actions, first_turn=False)
    assert (trace.well_formed, trace.extra, trace.prediction) == (True, {"danger": "b"}, None)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("common:\n  turn: '{{ numbr }}'", "numbr"),
        ("common:\n  turn: '{% if %}'", "template .* fails"),
        ("common:\n  instrucion: Go", "no template uses instrucion"),
        ("common:\n  turn: {{ number }}", "mine.yaml"),
        ("tasks:\n  lake: {}", "tasks has lake"),
        ("instruction: Go", "must hold `common` or `tasks`"),
        ("common:\n  turn: a\n  turn: b", "line 3: common.turn is given twice"),
    ],
)
def test_a_broken_template_file_is_named(tmp_path, text, cause):
    (tmp_path / "mine.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        cli(tmp_path / "run", *BRIEF, f"--model.prompts={tmp_path / 'mine.yaml'}")


def test_the_built_in_templates_as_a_users_copy_change_nothing():
    assert own_templates(ROOT / "rwm_lit/trace/prompts.yaml") == read_templates()


def test_demonstrations_are_replayed_named_and_kept_out_of_the_test_levels(tmp_path, monkeypatch):
    lake = {"data.env.name": "frozenlake"}
    api.evaluate("solver", settings=lake, episodes=3, out=tmp_path / "demos.json")
    path, taught, learn = tmp_path / "demos.episodes.jsonl", [], SupervisedTrainer._learn_replies
    monkeypatch.setattr(
        SupervisedTrainer,
        "_learn_replies",
        lambda t, own: taught.extend(own[0].episodes) or learn(t, own),
    )
    own = {
        "warm_start.demonstrations": path,
        "warm_start.single_turn_share": 0,
        "run_dir": tmp_path / "run",
    }
    run = api.train(CONFIGS, QUICK | own)
    levels = {json.loads(line)["level"] for line in path.read_text().splitlines()}
    assert {episode.level for episode in taught} <= levels
    assert all(
        e.success and e.turns[0].trace.belief == e.turns[0].before.description for e in taught
    )
    result = api.evaluate(run, settings=SHORT, episodes=3, out=tmp_path / "out.json")
    played = {
        json.loads(line)["level"]
        for line in (tmp_path / "out.episodes.jsonl").read_text().splitlines()
    }
    assert (result.name, result.protocol.split, len(played - levels)) == (
        "RWM-Full, with demonstrations",
        "test",
        3,
    )


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("{", "line 2: Invalid JSON"),
        ('{"level": "SG"}', "line 2: turns: Field required"),
        ('{"level": "SG", "turns": [{"action": "Jump"}]}', "line 2: 'Jump' is no action"),
        ('{"level": "SS", "turns": [{"action": "Up"}]}', "line 2: a lake needs"),
        (
            '{"task": "rooms", "level": "SG", "turns": [{"action": "Up"}]}',
            "line 2: its task is rooms",
        ),
        (
            '{"level": "SG", "turns": [{"action": "Up", "truth_after": "x"}]}',
            "line 2: turn 1 leads to",
        ),
    ],
)
def test_a_broken_demonstration_is_named(tmp_path, line, cause):
    (tmp_path / "demos.jsonl").write_text(f"\n{line}\n")
    with pytest.raises(UserError, match=cause):
        fit(tmp_path / "run", *BRIEF, f"--warm_start.demonstrations={tmp_path / 'demos.jsonl'}")


def test_a_new_run_starts_from_anothers_actor_on_another_task(tmp_path):
    first = api.train(CONFIGS, QUICK | {"run_dir": tmp_path / "a", "model.actor_lr": 1e-3})
    own = {
        "run_dir": tmp_path / "b",
        "init_from": first,
        "data.env.name": "sokoban",
        "ckpt_path": "last",
    }
    second = api.train(CONFIGS, QUICK | own | {"trainer.max_epochs": 0})
    old, new = (load(run / "last.ckpt")["state_dict"] for run in (first, second))
    for name in (name for name in old if name.startswith("actor.")):
        assert torch.equal(new[name], old[name])
        assert torch.equal(new[name.replace("actor", "reference", 1)], old[name])
    shutil.rmtree(first)
    api.train(CONFIGS, QUICK | own)
    assert (
        api.evaluate(second, settings=SHORT, episodes=1).name
        == "RWM-Full, from a run on frozenlake"
    )


def test_any_logger_gets_the_settings(tmp_path):
    logger = {"class_path": "CSVLogger", "init_args": {"save_dir": str(tmp_path / "csv")}}
    api.train(
        CONFIGS,
        QUICK | {"run_dir": tmp_path / "run", "trainer": {"logger": logger, "max_epochs": 1}},
    )
    logged = yaml.safe_load(next(tmp_path.glob("csv/**/hparams.yaml")).read_text())
    assert (logged["model.actor_lr"], logged["data.env.name"]) == (1e-6, "frozenlake")
