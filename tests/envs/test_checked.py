"""Others' environments are checked where they enter."""

import re
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from helpers import BRIEF, assert_same_run, corridor, fit, load, options_for
from lightning.pytorch.callbacks import LambdaCallback

from rwm_lit.config import EnvConfig, RewardConfig, SimulatorConfig
from rwm_lit.doctor import doctor
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.mix import Mix, make_task
from rwm_lit.envs.observations import frames_at
from rwm_lit.envs.workers import Workers
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.metrics.baselines import baselines
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts


def played(task, policy="random", count=1):
    prompts = Prompts(task, FORMATS["answer"], False)
    streams = map(np.random.default_rng, range(count))
    return play(
        [TextRunner(prompts, RewardConfig(), rng, "train") for rng in streams],
        ScriptedPlayer(policy),
    )


def in_process(config, legacy=False):
    return make_task(config, Workers(SimulatorConfig(workers=0)), legacy)


@pytest.mark.parametrize("fault", ["float", "float_255", "channels_first", "rgba", "grey"])
def test_frames_in_other_forms_give_the_same_picture(fault):
    odd, plain = (
        played(in_process(corridor(fault=f)))[0].turns[0].observation for f in (fault, "")
    )
    assert np.array_equal(odd.images[0].frame, plain.images[0].frame)
    assert plain.images[0].frame.max() >= 200


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        (corridor(fault="none"), "Faulty-v0: render returned None"),
        (corridor(fault="batch"), r"render returned an array of shape \(1, 20, 40, 3\)"),
        (corridor(fault="negative"), "render returned values from -1"),
        (corridor(fault="dark"), "only bytes of 0 and 1"),
        (corridor({"success": "info.success"}), r"the last info has \['is_success'\]"),
        (corridor({"success": "observation=4"}), "observation=4, but .* observes Dict"),
        (corridor(fault="huge"), "limit of 4096 pixels"),
        (corridor(fault="old_step"), "step returned .* returns 5 values"),
        (corridor(fault="nan"), "step returned the reward nan"),
        (corridor(fault="broken"), "step raised ConnectionResetError"),
        (corridor(fault="unseeded"), "another start for the same seed"),
        (corridor(actions="dict"), "action space Dict.* cannot be written as text"),
        (corridor(says="x" * 20_000), "limit of 16,384"),
        (corridor({"images": ["view"]}), r"images names view.* keys are \['views'"),
        (corridor({"text": ["task"]}), "text names task"),
        (corridor({"images": [], "text": []}), "shows no text"),
        (corridor({"actions": None}), "data.env.actions is needed"),
    ],
)
def test_a_fault_is_named_at_start_up(config, cause):
    with pytest.raises(UserError, match=cause):
        in_process(config)


def test_whole_numbers_of_0_and_1_are_black_and_white():
    frame = played(in_process(corridor(fault="mask")))[0].turns[0].observation.images[0].frame
    assert set(np.unique(frame)) == {0, 255}


def test_a_stack_of_four_frames_is_not_taken_for_one_picture():
    with pytest.raises(UserError, match="four stacked frames"):
        frames_at(np.full((4, 84, 84), 90, np.uint8), "observation")


def test_the_doctor_finds_the_same_through_a_worker(capsys):
    assert not doctor([*BRIEF, *options_for(corridor(fault="none"))])
    assert re.search("FAIL .* render returned None", capsys.readouterr().out)


def test_a_lake_that_its_seed_does_not_fix_is_refused_or_never_called_unseen():
    own = {"instruction": "Go.", "actions": list("abcd"), "max_turns": 4, "success": "reward"}
    config = EnvConfig("FrozenLake-v1", arguments={"map_name": None}, **own)
    with pytest.raises(UserError, match=r"data\.env\.repeatable"):
        in_process(config)
    assert in_process(replace(config, repeatable=False)).repeats_training(["1"])


def test_a_rule_that_counts_falls_gives_no_score(tmp_path):
    own = {"instruction": "Go.", "actions": list("abcd"), "max_turns": 20, "success": "terminated"}
    args = "random", *options_for(EnvConfig("FrozenLake-v1", **own)), "--episodes=16"
    args += "--data.simulators.workers=0", f"--out={tmp_path / 'out.json'}"
    with pytest.raises(UserError, match="terminated with the reward 0"):
        evaluate(args)
    assert evaluate([*args, "--data.env.success=reward"]).success < 0.2


@pytest.mark.parametrize("goal_hole_ice", [[1, 0, -0.01], [10, -1, -1]])
def test_falls_are_found_where_they_cost_no_more_than_a_step(goal_hole_ice):
    own = {"instruction": "Go.", "actions": list("abcd"), "max_turns": 20, "success": "terminated"}
    arguments = {"reward_schedule": goal_hole_ice, "desc": ["SG", "HF"]}
    mix = Mix(EnvConfig("FrozenLake-v1", arguments=arguments, **own), SimulatorConfig(workers=0))
    with pytest.raises(UserError, match="looks like a failure"):
        baselines(mix, mix.distinct_levels("val", 8))


@pytest.mark.parametrize("goal", ["(3,3)", "16", "goal"])
def test_a_goal_that_cannot_be_observed_is_refused(goal):
    own = {"instruction": "Go.", "actions": list("abcd"), "max_turns": 4}
    with pytest.raises(UserError, match=r"observes Discrete\(16\)"):
        in_process(EnvConfig("FrozenLake-v1", success=f"observation={goal}", **own))


def test_an_ending_that_stops_a_cost_still_counts_as_success():
    own = {"instruction": "Go.", "actions": list("abcd"), "max_turns": 13, "success": "terminated"}
    env = in_process(EnvConfig("CliffWalking-v1", **own)).make_env("train")
    env.reset(seed=0)
    assert [env.step(action)[4]["success"] for action in [0, *[1] * 11, 2]] == [False] * 12 + [True]


def test_seeds_fit_31_bits_and_the_own_reward_counts_except_in_format_1():
    task = in_process(corridor())
    assert max(map(int, task.distinct_levels("test", 65_536))) < 2**31
    assert not task.repeats_training(task.distinct_levels("test", 8))
    (turn, *_) = played(task)[0].turns
    assert turn.rewards["environment"] < 0
    assert turn.observation.briefing.startswith("reach door")
    old = in_process(corridor(), legacy=True)
    assert old.distinct_levels("val", 1) == [str(2**31)]
    assert (old.reward_weight, old.make_env("train").reset(seed=1)[1]["text"]) == (0, "")


@pytest.mark.parametrize("fault", ["flaky", "hang"])
def test_a_lost_episode_is_played_again(tmp_path, fault):
    workers = Workers(SimulatorConfig(workers=1, deadline=2))
    task = make_task(corridor(fault=fault, mark=tmp_path / "mark"), workers)
    undisturbed = played(task, count=3)
    (tmp_path / "mark").touch()
    episodes = played(task, count=3)
    assert sum(episode.crashes for episode in episodes) >= 1
    assert [[t.rewards for t in e.turns] for e in episodes] == [
        [t.rewards for t in e.turns] for e in undisturbed
    ]


@pytest.mark.parametrize("validation", [2, 9])
def test_a_reward_that_goes_bad_later_is_named_and_loses_nothing(tmp_path, monkeypatch, validation):
    monkeypatch.setattr(Moves, "parse", lambda *_: 0)
    mark = tmp_path / "mark"
    args = *BRIEF, *options_for(corridor(fault="nan", mark=mark)), "--ckpt_path=last"
    args += "--data.simulators.workers=0", "--trainer.max_epochs=4", "--data.retry_share=0.5"
    args += (f"--trainer.check_val_every_n_epoch={validation}",)
    spoil = LambdaCallback(on_train_batch_end=lambda _, x, *__: x.iteration == 2 and mark.touch())
    with pytest.raises(UserError, match="step returned the reward nan"):
        fit(tmp_path / "run", *args, callbacks=[spoil])
    assert load(tmp_path / "run/last.ckpt")["iteration"] == 2
    mark.unlink()
    for name in "run", "whole":
        fit(tmp_path / name, *args)
    assert_same_run(tmp_path / "run", tmp_path / "whole")


def test_every_instance_is_closed(tmp_path):
    options = options_for(corridor(log=tmp_path / "log"))
    evaluate(["random", *options, "--episodes=4", f"--out={tmp_path / 'out.json'}"])
    notes = Counter((tmp_path / "log").read_text().split())
    assert notes["made"] == notes["closed"] > 2


@pytest.mark.parametrize("fault", ["slow", "slow_screen"])
def test_an_environment_that_waits_steps_side_by_side_and_has_a_cheap_floor(tmp_path, fault):
    mix = Mix(corridor(fault=fault, log=tmp_path / "log"))
    envs = [mix.first.make_env("train") for _ in range(64)]
    assert len({(env.process, env.lane) for env in envs}) == 64 <= mix.first.threads
    for env in envs:
        mix.first.release(env)
    assert "random_floor" in baselines(mix, mix.distinct_levels("val", 128))
    assert len(re.findall(r"\d", (tmp_path / "log").read_text())) <= 32 * 3 + 4


@pytest.mark.parametrize(
    ("env", "simulators"),
    [
        (EnvConfig("frozenlake"), SimulatorConfig(workers=2)),
        (corridor(), SimulatorConfig(workers=0, deadline=1)),
        (corridor(), SimulatorConfig(workers=0, furniture="other")),
    ],
)
def test_a_simulator_setting_that_would_do_nothing_is_refused(env, simulators):
    with pytest.raises(UserError, match="has no effect"):
        Mix(env, simulators)
