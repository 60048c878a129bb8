"""The four tasks on the real ManiSkill. Only the goals' rules need no extra."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import SIMULATED_SMOKE, assert_rewards_vary, fit

from rwm_lit.config import MANISKILL_TASKS, EnvConfig, RewardConfig, SimulatorConfig
from rwm_lit.envs.actions import numbers_in
from rwm_lit.envs.manipulation.goals import GOALS, GREEN, PURPLE, RED, Table
from rwm_lit.envs.mix import Mix
from rwm_lit.episode import Reply
from rwm_lit.rewards.judge.verdicts import judge
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import ScriptedPlayer
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts

PLACED = {RED: (80, -60, 20), GREEN: (50, 100, 20)}
STACKED = {GREEN: (0, 0, 20), RED: (15, 0, 60), PURPLE: (15, 15, 100)}
LEVEL = '{"red cube": [-50, -80, 30], "green cube": [-20, 60, 0]}'


@pytest.mark.parametrize(
    ("goal", "table", "done"),
    [
        ("place", Table(PLACED, None), True),
        ("place", Table(PLACED, GREEN), False),
        ("place", Table(PLACED | {RED: (80, -49, 20)}, None), False),
        ("place", Table({RED: PLACED[GREEN], GREEN: PLACED[RED]}, None), False),
        ("stack", Table(STACKED, None), True),
        ("stack", Table(STACKED, PURPLE), False),
        ("stack", Table(STACKED | {RED: (21, 0, 60)}, None), False),
        ("stack", Table(STACKED | {GREEN: (0, 0, 140)}, None), False),
        ("align", Table({RED: (10, 0, 20), GREEN: (-9, 150, 20)}, None), True),
        ("align", Table({RED: (11, 0, 20), GREEN: (0, 150, 20)}, None), False),
        ("align", Table({RED: (0, 0, 20), GREEN: (0, 0, 60)}, None), False),
        ("drawer", Table({"apple": (25, -250, 29)}, None, 10), True),
        ("drawer", Table({"apple": (25, -125, 29)}, None, 130), False),
        ("drawer", Table({"apple": (25, -250, 93)}, None, 0), False),
        ("drawer", Table({"apple": (25, 100, 22)}, None, 0), False),
    ],
)
def test_when_a_goal_is_reached(goal, table, done):
    assert (GOALS[goal].plan(table) == []) == done


def test_shutting_an_empty_drawer_is_no_progress():
    apple = {"apple": (25, 100, 22)}
    assert [GOALS["drawer"].moves_left(Table(apple, None, out)) for out in (130, 0)] == [3, None]


@pytest.fixture(scope="module")
def mix():
    return Mix(EnvConfig("+".join(MANISKILL_TASKS)), SimulatorConfig(workers=2))


def runners(task, levels, seed=0):
    prompts = Prompts(task, FORMATS["answer"], False)
    return [
        TextRunner(
            prompts, RewardConfig(environment=1), np.random.default_rng([seed, i]), "val", level
        )
        for i, level in enumerate(levels)
    ]


def played(mix, *answers):
    (runner,) = runners(mix.tasks["maniskill_place"], [LEVEL])
    runner.start()
    for answer in answers:
        runner.answer(Reply([], [], f"<answer>{answer}</answer>"))
    runner.abandon()
    return runner.episode.turns


@pytest.mark.simulator
class TestWithTheSimulator:
    def test_it_is_a_gymnasium_environment(self):
        code = (  # in a process that has not loaded the driver of Rooms
            "import gymnasium, rwm_lit.envs; from gymnasium.utils.env_checker import check_env;"
            "check_env(gymnasium.make('rwm_lit/ManiSkill-v0', render_mode='rgb_array').unwrapped)"
        )
        subprocess.run([sys.executable, "-c", code], check=True)

    @pytest.mark.parametrize("name", MANISKILL_TASKS)
    def test_the_solver_wins_and_random_play_does_not(self, mix, name):
        task = mix.tasks[name]
        solving, guessing = (runners(task, task.distinct_levels("val", 20)) for _ in range(2))
        play(solving, ScriptedPlayer("solver"))
        play(guessing, ScriptedPlayer("random"))
        assert sum(runner.episode.success for runner in solving) >= 19
        assert sum(runner.episode.success for runner in guessing) <= 3
        for turn in (turn for runner in solving + guessing for turn in runner.episode.turns):
            assert judge(turn.after.description, turn.after, task.kinds).exact

    def test_the_same_seed_gives_the_same_episode_whatever_the_worker_did_before(self, mix):
        first, second = (runners(mix.tasks["maniskill_stack"], [None] * 6) for _ in range(2))
        play(first, ScriptedPlayer("random"))
        play(second[::-1], ScriptedPlayer("random"))
        for a, b in zip(first, second, strict=True):
            assert [t.after for t in a.episode.turns] == [t.after for t in b.episode.turns]
            assert np.array_equal(a.episode.last_images[0].frame, b.episode.last_images[0].frame)

    def test_a_pick_lifts_only_what_is_between_the_fingers(self, mix):
        missed, held, dropped = played(
            mix, "pick(40,-80,20)", "pick(-45,-85,20)", "place(100,0,150)"
        )
        assert missed.after.state == missed.before.state
        assert held.after.facts[0] == "holding red cube"
        assert held.after.places[RED][2] > 150
        assert dropped.after.places[RED] == pytest.approx((100, 0, 20), abs=25)
        assert dropped.after.places[GREEN] == (-20, 60, 20)
        assert [t.rewards["environment"] for t in (missed, held, dropped)] == [0, 1, 0]

    def test_a_push_slides_a_cube(self, mix):
        (pushed,) = played(mix, "push(-80, 60, 20, 50, 60, 20)")
        assert pushed.after.places[GREEN] == pytest.approx((80, 60, 20), abs=15)

    def test_the_list_holds_every_position_without_names_or_a_fixed_order(self, mix):
        task, places = mix.tasks["maniskill_stack"], set()
        for runner in runners(task, task.distinct_levels("val", 12)):
            runner.start()
            listed = np.reshape(numbers_in(runner.observation.briefing), (-1, 3)).tolist()
            assert sorted(listed) == sorted(
                list(runner.truth.places[k]) for k in (RED, GREEN, PURPLE)
            )
            assert "cube" not in runner.observation.text
            places.add(listed.index(list(runner.truth.places[RED])))
            runner.abandon()
        assert places == {0, 1, 2}

    def test_rwm_full_trains_on_the_mix(self, tmp_path):
        sizes = "--warm_start.distinct_episodes=32", "--warm_start.steps=300", "--data.env.size=2"
        sizes += "--data.episodes=16", "--data.val_episodes=4", "--data.env.max_turns=3"
        run = fit(tmp_path, "--config=conf/env/maniskill.yaml", *SIMULATED_SMOKE, *sizes)
        assert_rewards_vary(run, MANISKILL_TASKS)
