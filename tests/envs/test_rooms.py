"""Rooms. Levels need no extra; frames need the real renderer."""

import itertools
import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import SIMULATED_SMOKE, assert_rewards_vary, fit

from rwm_lit.config import EnvConfig, SimulatorConfig
from rwm_lit.envs.mix import Mix
from rwm_lit.envs.navigation.baselines import scripted_scores
from rwm_lit.envs.navigation.floor import Pose
from rwm_lit.envs.navigation.furniture import MODELS
from rwm_lit.envs.navigation.layout import Layout, Piece, draw_layout
from rwm_lit.envs.navigation.needs import NEEDS
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.rewards.judge.verdicts import judge

SPLITS = "train", "val", "test"


def layouts(split, count, common_sense=False):
    rng = np.random.default_rng(0)
    return [draw_layout(split, common_sense, rng) for _ in range(count)]


def room(*pieces, heading=0):
    return Layout((7, 7), tuple(Piece(*piece, 0) for piece in pieces), Pose(3.5, 2, heading))


def test_splits_share_no_layout_and_no_wording():
    drawn = [layouts(split, 120, common_sense=True) for split in SPLITS]
    for a, b in itertools.combinations(drawn, 2):
        assert not {x.pieces for x in a} & {x.pieces for x in b}
        assert not {x.instruction for x in a} & {x.instruction for x in b}
    assert len({x.pieces[0].name for x in drawn[0]}) >= 20


def test_no_need_names_its_thing():
    assert NEEDS.keys() == MODELS.keys()
    for name, wordings in NEEDS.items():
        assert len(set(wordings)) >= 5
        assert not any(name in wording.lower() for wording in wordings)


def test_targets_start_at_all_bearings_and_at_the_papers_distance():
    starts = [(x.start, x.pieces[0][1:3]) for x in layouts("train", 200)]
    assert all(2.49 < pose.distance(spot) < 3.01 for pose, spot in starts)
    eighths = np.bincount([int(pose.bearing(spot) % 360 // 45) for pose, spot in starts])
    assert eighths.min() > 12


def test_furniture_and_walls_stop_a_move_whichever_way_one_faces():
    layout = room(("sofa", 6, 6), ("barrel", 3.5, 3.2), heading=90)
    floor, pose = layout.floor(), layout.start
    for action, expected in (3, (3.5, 2.5)), (3, (3.5, 2.5)), (4, (3.5, 2.5)), (0, (3.5, 2)):
        pose = floor.moved(pose, action)
        assert pose[:2] == pytest.approx(expected)
    for _ in range(9):
        pose = floor.moved(pose, 0)
    assert pose[:3] == pytest.approx((3.5, 0.5, 180))


def test_the_floors_are_what_all_sequences_of_all_eight_actions_give():
    rooms = [
        room(("plant", 3.5 + x, 2 + z), ("barrel", 4.6, 2.1))
        for x, z in ((0, 2.2), (-2, 0.5), (1, 2))
    ]
    wins = np.zeros((len(rooms), 8**3))
    for row, layout in zip(wins, rooms, strict=True):
        floor = layout.floor()
        for i, actions in enumerate(itertools.product(range(8), repeat=3)):
            poses = itertools.accumulate(actions, floor.moved, initial=layout.start)
            row[i] = any(math.dist(pose[:2], layout.pieces[0][1:3]) <= 1.5 for pose in poses)
    expected = {
        "solver_ceiling": wins.max(1).mean(),
        "random_floor": wins.mean(),
        "blind_floor": wins.mean(0).max(),
    }
    assert scripted_scores([layout.floor() for layout in rooms], 3) == pytest.approx(expected)


def make(**options):
    return gymnasium.make("rwm_lit/Rooms-v0", render_mode="rgb_array", **options).unwrapped


@pytest.mark.simulator
class TestWithTheRenderer:
    def test_it_is_a_gymnasium_environment(self):
        check_env(make())

    @pytest.mark.parametrize("name", MODELS)
    def test_a_thing_is_drawn_where_its_bearing_says(self, name):
        env = make()
        empty = env.reset(options={"level": room((name, 3.5, -9)).text})[0]
        frame = env.reset(options={"level": room((name, 4.8, 4.6)).text})[0]
        columns = (frame != empty).any(2).nonzero()[1]
        assert len(columns) > 150
        expected = 127.5 * (1 + 0.5 / math.tan(math.radians(50)))
        assert columns.min() < expected < columns.max()
        assert columns.min() > 127.5 - 15

    def test_a_worker_gives_the_same_frames_and_true_descriptions_score_fully(self):
        task, here = Mix(EnvConfig("rooms")).first, make()
        there, rng = task.make_env("train"), np.random.default_rng(0)
        for seed in range(20):
            assert np.array_equal(here.reset(seed=seed)[0], there.reset(seed=seed)[0])
            for action in rng.integers(8, size=8).tolist():
                assert np.array_equal(here.step(action)[0], there.step(action)[0])
                assert judge((truth := task.truth(there)).description, truth, task.kinds).exact

    def test_missing_furniture_names_the_setting_and_the_command(self, tmp_path):
        task = Mix(EnvConfig("rooms"), SimulatorConfig(furniture=str(tmp_path / "none"))).first
        with pytest.raises(UserError, match=r"data.simulators.furniture.*make simulators"):
            task.make_env("train").reset(options={"level": room(("bed", 3.5, 5)).text})

    @pytest.mark.parametrize("name", ["rooms", "rooms_common_sense"])
    def test_solver_and_floors_on_a_hundred_test_levels(self, tmp_path, name):
        options = f"--config=conf/env/{name}.yaml", "--episodes=100", f"--out={tmp_path / 'a.json'}"
        solver, random = (evaluate([policy, *options]) for policy in ("solver", "random"))
        assert solver.success >= 0.95
        assert random.success <= 0.15
        assert solver.yardsticks["blind_floor"] < 0.4

    def test_rwm_full_trains_on_both_kinds_of_instruction(self, tmp_path):
        mix = "--data.env.name=rooms+rooms_common_sense", "--data.env.max_turns=3"
        run = fit(tmp_path, *mix, *SIMULATED_SMOKE)
        assert_rewards_vary(run, ["rooms", "rooms_common_sense"])
