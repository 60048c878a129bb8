import itertools
import subprocess
import sys
from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import rwm_lit.envs  # noqa: F401
from rwm_lit.config import EnvConfig
from rwm_lit.envs.grid.board import solve, success_chance
from rwm_lit.envs.grid.frozenlake import Lake, blind_policy
from rwm_lit.envs.mix import make_task
from rwm_lit.errors import UserError

LAKE, SOKOBAN = "rwm_lit/FrozenLake-v0", "rwm_lit/Sokoban-v0"
UP, DOWN, LEFT, RIGHT = range(4)
GYMNASIUM_ACTIONS = {"Left": 0, "Down": 1, "Right": 2, "Up": 3}


def make(name, **options):
    return gymnasium.make(name, render_mode="rgb_array", **options).unwrapped


def levels(name, count, **options):
    env = make(name, tile_pixels=4, **options)
    return [(env.reset(seed=seed), env.board.text)[1] for seed in range(count)]


def succeeds(env, level, actions):
    env.reset(options={"level": level})
    for action in actions:
        _, _, ended, _, info = env.step(action)
        if ended:
            return info["success"]
    return False


@pytest.mark.parametrize("name", [LAKE, SOKOBAN])
def test_gymnasiums_checker_passes(name):
    check_env(make(name))


@pytest.mark.parametrize("size", [4, 9])
def test_frozenlake_equals_gymnasiums_own(size, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    rng, ours = np.random.default_rng(0), make(LAKE, size=size, tile_pixels=min(64, 512 // size))
    for seed in range(25 if size == 4 else 3):
        frame, _ = ours.reset(seed=seed)
        rows = ours.board.text.split("\n")
        theirs = gymnasium.make(
            "FrozenLake-v1", desc=rows, is_slippery=False, render_mode="rgb_array"
        )
        theirs.reset()
        ended, side = False, len(frame)
        assert np.array_equal(frame, theirs.render()[:side, :side])
        for action in rng.integers(4, size=12):
            meant = ours.board.moved(action)
            frame, reward, ended, _, info = ours.step(action)
            state, *expected, _, _ = theirs.step(GYMNASIUM_ACTIONS[ours.action_names[action]])
            assert [reward, ended] == expected
            assert info["success"] == (reward == 1)
            assert ours.board.player == meant.player == divmod(state, size)
            assert np.array_equal(frame, theirs.render()[:side, :side])
            if ended:
                break


def test_slippery_outcomes_are_gymnasiums():
    rows = ["FFF", "FSH", "FFG"]
    theirs = gymnasium.make("FrozenLake-v1", desc=rows, is_slippery=True).unwrapped
    ours = make(LAKE, slippery=True, tile_pixels=4)
    for action, name in enumerate(ours.action_names):
        expected = {divmod(state, 3) for _, state, _, _ in theirs.P[4][GYMNASIUM_ACTIONS[name]]}
        assert {lake.player for lake in Lake.at_start(rows, True).outcomes(action)} == expected
        reached = set()
        for seed in range(20):
            ours.reset(seed=seed, options={"level": "\n".join(rows)})
            ours.step(action)
            reached.add(ours.board.player)
        assert reached == expected


@pytest.mark.parametrize(
    ("before", "after", "success"),
    [
        ("#@ $.#", "# @$.#", False),
        ("#@$ .#", "# @$.#", False),
        ("# @$.#", "#  @*#", True),
        ("#.@$##", "#.@$##", False),
        ("#@$$..#", "#@$$..#", False),
        ("#$.@##", "#$.@##", False),
        ("#$@.##", "#$ +##", False),
        ("#@* .$#", "# +$.$#", False),
        ("$.@", "$.@", False),
    ],
)
def test_sokobans_rules_for_a_move_right(before, after, success):
    env = make(SOKOBAN)
    env.reset(options={"level": before})
    _, _, ended, _, info = env.step(RIGHT)
    assert (env.board.text, info["success"], ended) == (after, success, success)


def test_each_sokoban_symbol_has_its_own_picture():
    env = make(SOKOBAN)
    frames = [env.reset(options={"level": level})[0] for level in ("# @$*.", "#+$* #")]
    tiles = {tile.tobytes() for frame in frames for tile in np.split(frame, 6, axis=1)}
    assert len(tiles) == 7


@pytest.mark.parametrize(("name", "size"), [(LAKE, 4), (SOKOBAN, 6), (SOKOBAN, 8)])
def test_solutions_are_shortest_by_brute_force_and_in_range(name, size):
    env, lengths = make(name, tile_pixels=4), Counter()
    for level in levels(name, 40, size=size, min_moves=2):
        env.reset(options={"level": level})
        solution = solve(env.board)
        assert succeeds(env, level, solution)
        shorter = itertools.product(range(4), repeat=len(solution) - 1)
        assert not any(succeeds(env, level, actions) for actions in shorter)
        assert level.count("\n") + 1 == size
        lengths[len(solution)] += 1
    assert set(lengths) == {2, 3, 4}


@pytest.mark.parametrize("name", [LAKE, SOKOBAN])
def test_splits_share_no_level_even_from_the_same_seeds(name):
    train, val, test = (set(levels(name, 300, split=split)) for split in ("train", "val", "test"))
    assert len(train | val | test) == len(train) + len(val) + len(test)


def test_a_seed_gives_the_same_level_in_another_process_without_torch():
    script = (
        "import sys, gymnasium, rwm_lit.envs.mix\n"
        f"for name in {(LAKE, SOKOBAN)}:\n"
        "    env = gymnasium.make(name).unwrapped; env.reset(seed=2); print(env.board.text)\n"
        "assert 'torch' not in sys.modules"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert done.stdout == f"{levels(LAKE, 3)[2]}\n{levels(SOKOBAN, 3)[2]}\n"


@pytest.mark.parametrize("name", ["frozenlake", "sokoban", "sokoban_hard"])
def test_validation_levels_are_distinct(name):
    levels = make_task(EnvConfig(name, tile_pixels=4)).distinct_levels("val", 256)
    assert len(set(levels)) == 256


@pytest.mark.parametrize("name", ["frozenlake", "sokoban"])
def test_no_held_out_start_is_seen_inside_a_training_episode(name):
    task, rng = make_task(EnvConfig(name, tile_pixels=4)), np.random.default_rng(0)
    env, seen = task.make_env("train"), set()

    def state():  # without the mark that a lake leaves on its start
        return env.board.text.replace("S", "F"), env.board.player

    for seed in range(1500):
        env.reset(seed=seed)
        for action in rng.integers(4, size=4):
            if not env.step(action)[2]:
                seen.add(state())
    for level in task.distinct_levels("val", 200) + task.distinct_levels("test", 200):
        env.reset(options={"level": level})
        assert state() not in seen


def test_asking_for_more_levels_than_exist_is_an_error():
    with pytest.raises(UserError, match="distinct val levels"):
        make_task(EnvConfig("frozenlake", size=2, tile_pixels=4)).distinct_levels("val", 128)


def test_floors_are_exact():
    level = "SHF\nFGF"
    lake, env = Lake.at_start(level.split(), False), make(LAKE, tile_pixels=4)
    wins = sum(succeeds(env, level, actions) for actions in itertools.product(range(4), repeat=4))
    assert success_chance(lake, lambda _: [(0,), (1,), (2,), (3,)], 4) == pytest.approx(wins / 256)
    assert success_chance(lake, blind_policy, 4) == 0.5


@pytest.mark.parametrize(
    ("name", "level", "description", "moves"),
    [
        (
            "frozenlake",
            "FHFH\nFSHF\nFFFG",
            "goal below right, hole above right, hole above same, hole same right, "
            "blocked up, blocked right",
            3,
        ),
        (
            "sokoban",
            "#####\n# . #\n# $ #\n#@  #\n#####",
            "box above right, target above right, blocked down, blocked left",
            2,
        ),
    ],
)
def test_true_descriptions(name, level, description, moves):
    task = make_task(EnvConfig(name))
    env = task.make_env("train")
    env.reset(options={"level": level})
    assert (task.truth(env).description, task.truth(env).moves_left) == (description, moves)


@pytest.mark.parametrize(("name", "level"), [(LAKE, "SF\nHG"), (SOKOBAN, "#####\n#@$.#\n#####")])
def test_a_level_reads_the_same_however_it_was_typed(name, level):
    env = make(name)
    env.reset(options={"level": "\r\n" + level.replace("\n", "  \r\n") + "\r\n\r\n"})
    assert env.board.text == level


@pytest.mark.parametrize(
    ("name", "level", "cause"),
    [
        (LAKE, "SF\nFX", "row 2 .* 'X'"),
        (LAKE, "SFF\nFG", "differ in length"),
        (LAKE, "FF\nFG", "one S"),
        (LAKE, "", "rows and columns"),
        (SOKOBAN, "#@$$.#", "2 boxes for 1 targets"),
        (SOKOBAN, "#$.#", "0 players"),
        (SOKOBAN, "@$." + " " * 70 + "#", "1 to 64 rows and columns"),
    ],
)
def test_a_bad_level_names_its_fault(name, level, cause):
    with pytest.raises(UserError, match=cause):
        make(name).reset(options={"level": level})
