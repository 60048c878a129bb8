"""Several moves a turn, skills, and the judges of the 3D tasks."""

import itertools
import math

import pytest
from helpers import make_agent, reply, scripted_rollout
from hypothesis import given
from hypothesis import strategies as st

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.manipulation.goals import SKILLS
from rwm_lit.envs.mix import make_task
from rwm_lit.envs.navigation.floor import ACTION_NAMES
from rwm_lit.episode import Sighting, Skill, Truth
from rwm_lit.errors import UserError
from rwm_lit.rewards.judge.verdicts import judge

THREE = EnvConfig("frozenlake", max_turns=3, actions_per_turn=3)
PLACE = make_task(EnvConfig("maniskill_place"))
TABLE = Truth(
    0, {"red cube": (10, -50, 20), "green cube": (-80, 60, 20), "held": "red cube"}, (), 4
)
MOVES = Moves(["Up", "Down", "Left", "Right"], per_turn=3)


@pytest.mark.parametrize(
    "text",
    ["Up, Left", "up,left.", "[Up; LEFT]", "Up, then left", "Up -> Left", "Up Left", "Up and Left"],
)
def test_spellings_of_several_moves(text):
    assert MOVES.text(MOVES.parse(text)) == "Up, Left"


@pytest.mark.parametrize("text", ["", ",", "Up, Jump", "Up, Up, Up, Up", "Up or Left"])
def test_unusable_lists_of_moves(text):
    assert MOVES.parse(text) is None


@pytest.mark.parametrize("text", ["moveahead", "Move Ahead", "move_ahead", "MOVEAHEAD."])
def test_spellings_of_a_navigators_move(text):
    assert Moves(ACTION_NAMES).parse(text) == 0


def test_too_many_sequences_are_refused():
    with pytest.raises(UserError, match="limit of 128 sequences"):
        make_task(EnvConfig("sokoban", actions_per_turn=200))


def test_a_turns_moves_stop_where_the_episode_ends():
    level = "SFGF\nFHFF\nFFFF\nFFFF"
    scripts = [reply("Right, Right, Left")], [reply("Right, Down, Up")], [reply("Down, Up, Right")]
    won, lost, going = scripted_rollout(
        make_agent(env=THREE), *[(level, s) for s in scripts]
    ).episodes
    assert [e.success for e in (won, lost, going)] == [True, False, False]
    assert [e.turns[0].after.state.player for e in (won, lost, going)] == [(0, 2), (1, 1), (0, 1)]


def test_the_random_floor_of_several_moves_is_what_all_plays_give():
    task, level = make_task(EnvConfig("frozenlake", max_turns=2, actions_per_turn=2)), "SFG\nFHF"
    env, wins = task.make_env("val"), []
    for turns in itertools.product(task.actions.sequences, repeat=2):
        env.reset(options={"level": level})
        ends = (info for *_, end, _, info in map(env.step, itertools.chain(*turns)) if end)
        wins.append(next(ends, {"success": False})["success"])
    assert task.exact_baselines([level])["random_floor"] == pytest.approx(sum(wins) / len(wins))


@pytest.mark.parametrize(
    "text",
    [
        "pick(80,-100,20)",
        "Action: pick(80,-100,20)",
        " PICK ( 80 , -100 , 20 ) ",
        "Pick(+80.0, -100.4, 19.6).",
        "pick(x=80, y=\N{MINUS SIGN}100, z=20)",
        "pick(x1: 80mm, y1: - 100 mm, z1: 20 mm)",
        "`pick [80 -100 20]`",
        "pick((8e1, -100., 20))",
    ],
)
def test_coordinates_as_people_and_models_write_them(text):
    assert SKILLS.parse(text) == Skill("pick", (80, -100, 20))


@pytest.mark.parametrize(
    "text",
    [
        "pick",
        "pick(1, 2)",
        "pick(1, 2, 3, 4)",
        "push(1, 2, 3)",
        "pick(1,5, 2,5, 3)",
        "pick(nan, 2, 3)",
        "picky(1, 2, 3)",
        "do not pick(1, 2, 3)",
        "pick(1, 2, 3) place()",
    ],
)
def test_unusable_skills(text):
    assert SKILLS.parse(text) is None


def test_points_are_clipped_to_the_workspace():
    assert SKILLS.parse(f"push(-999, 1e999, 0, {'9' * 5000}, 0, 201)").numbers == (
        *(-100, 200, 10),
        *(150, 0, 200),
    )


@given(st.sampled_from(["pick", "place", "push"]), st.lists(st.integers(10, 150), min_size=6))
def test_a_skill_is_read_back(name, numbers):
    skill = Skill(name, tuple(numbers[: 6 if name == "push" else 3]))
    assert SKILLS.parse(SKILLS.text(skill)) == skill


def test_continuous_scr():
    diagonal = math.sqrt(250**2 + 400**2 + 190**2)
    pick, push = Skill("pick", (0, 0, 20)), Skill("push", (*SKILLS.low, *SKILLS.high))
    assert SKILLS.closeness(Skill("pick", (30, 40, 20)), pick) == 1 - 50 / diagonal
    assert SKILLS.closeness(Skill("place", pick.numbers), pick) == 0
    opposite = Skill("push", (*SKILLS.high, *SKILLS.low))
    assert SKILLS.closeness(opposite, push) == pytest.approx(0)


@pytest.mark.parametrize(
    ("text", "bearing", "score"),
    [
        ("target ahead left", -40, 1),
        ("I see a bed on the right. The sofa is in front of me, slightly to the left.", -30, 1),
        ("There is a sofa. It is right ahead.", 0, 1),
        ("The sofa is to my right, and a lamp is on the left", 100, 1),
        ("I can't see the sofa", 170, 1),
        ("The sofa is not visible, probably behind me", 170, 1),
        ("The sofa is ahead, so I will move left", 0, 1),
        ("The target is 2.5 m ahead", 0, 1),
        ("The target is one step ahead", 0, 1),
        ("The target is on the right next to the bed", 90, 1),
        ("The target will be ahead after I turn right", 0, 1),
        ("The target is no longer visible", 90, 1),
        ("The sofa is to the left of the lamp", -90, None),
        ("The sofa is on my left", -40, 0.5),
        ("The sofa is on my left", 40, 0),
        ("target out of view", 10, 0),
        ("target out of view, target ahead", 55, 0.5),
        ("target left, target right", -90, 0),
        ("The target is ahead, behind, left, right", 0, 0),
        ("The bed is ahead", 0, None),
    ],
)
def test_the_judge_of_bearings(text, bearing, score):
    truth = Truth(0, {"target": Sighting("sofa", bearing, abs(bearing) <= 50)}, (), None)
    verdict = judge(text, truth, make_task(EnvConfig("rooms")).kinds)
    assert (verdict.score, verdict.parsed) == (score or 0, score is not None)


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("red cube at (10, -50, 20), green cube at (-80, 60, 20)", 1),
        ("The Red cube is at x=14.5, y=-52, z=20. Green: [-80,60,20]; left target (80,-100,0)", 1),
        ("holding red cube, red cube at (10, -50, 20), green_cube (-80, 60, 20)", 1),
        ("(10, -50, 20) is the red cube, (-80, 60, 20) is the green cube", 1),
        ("red cube:\n(10, -50, 20)\ngreen cube:\n(-80, 60, 20)\ntarget:\n(80, 100, 0)", 1),
        ("The gripper holds the red cube (40 mm) at (10, -50, 20)", 0.5),
        ("The red cube is beside the green one, at (10, -50, 20)", 0.5),
        ("red cube at (21, -50, 20), green cube at (-80, 60, 20)", 0.5),
        ("red cube at (-80, 60, 20), green cube at (10, -50, 20)", 0),
        ("red (10, -50, 20) or (-80, 60, 20), green (10, -50, 20) or (-80, 60, 20)", 0),
        ("(10, -50, 20), (-80, 60, 20)", 0),
    ],
)
def test_the_judge_of_positions(text, score):
    verdict = judge(f"{text}. I hold the red one.", TABLE, PLACE.kinds)
    assert (verdict.score, verdict.exact) == (pytest.approx(0.2 + 0.8 * score), score == 1)


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("The red cube is held", 0.2),
        ("holding green cube", 0),
        ("I am not holding anything", 0),
        ("holding red cube, holding green cube, holding nothing", 0),
    ],
)
def test_the_judge_of_the_grip(text, score):
    assert judge(text, TABLE, PLACE.kinds).score == score
