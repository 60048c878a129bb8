import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rwm_lit.config import EnvConfig
from rwm_lit.envs.mix import make_task
from rwm_lit.rewards.judge.claims import read_claims
from rwm_lit.rewards.judge.verdicts import judge, summarize

LAKE, SOKOBAN = make_task(EnvConfig("frozenlake")), make_task(EnvConfig("sokoban"))
EVERY_PLACE = list(itertools.product(("above", "below", "same"), ("left", "right", "same")))


def claimed(text, task):
    claims = read_claims(text, task.kinds)
    return "; ".join(sorted(f"{kind} {' '.join(p)}" for kind in claims for p in claims[kind]))


def truth_of(task, level):
    env = task.make_env("train")
    env.reset(options={"level": level})
    return task.truth(env)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The box is above and to the right of the player.", "box above right"),
        ("the player will be below the box", "box above same"),
        ("I am to the left of the crate and above it", "box below right"),
        (
            "The player is below the box and to the left of the target.",
            "box above same; target same right",
        ),
        (
            "The box is directly to my left, and the target is in the upper-right.",
            "box same left; target above right",
        ),
        ("The box is in the same row as the player and to the left", "box same left"),
        ("Box: below, same column. Target: northwest.", "box below same; target above left"),
        ("The box and the target are both below me.", "box below same; target below same"),
        ("The box is right above the player", "box above same"),
        (
            "Above the player is the box, and to the left is the target.",
            "box above same; target same left",
        ),
        ("After I move right, the box will be above me.", "box above same"),
        ("The player will push the box up and be below the box.", "box above same"),
        ("The target is above the box.", ""),
        ("The box is not above me, it is below me.", "box below same"),
        ("There is a wall to the left. I see a box two steps down.", "box below same"),
        ("box above left target same right", "box above left; target same right"),
        ('{"box": {"vertical": "above", "horizontal": "same"}}', "box above same"),
        ("The player will be on the target.", "target same same"),
        ("The box stays the same.", ""),
        (
            "Box:\n- Row: above\n- Column: left\nTarget:\n- Row: below",
            "box above left; target below same",
        ),
        ("There is a box. It is above the player.", "box above same"),
        ("The box is above me. The box is also to my left.", "box above left"),
        ("The green character is standing right below the box.", "box above same"),
        ("The box is to my left, the red square is above me.", "box same left; target above same"),
        ("The box is right next to the player, on the left.", "box same left"),
        ("I am left of the box, which is left of the target.", "box same right"),
        ("The box will move one step to the right of the player.", "box same right"),
        ("The box is in the bottom right corner, to the left of the player.", "box same left"),
    ],
)
def test_free_phrasing_in_sokoban(text, expected):
    assert claimed(text, SOKOBAN) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("There is a hole below me and another to the left.", "hole below same; hole same left"),
        ("Holes are above left and below right.", "hole above left; hole below right"),
        ("The flag is down and to the right; there's no hole above.", "goal below right"),
        ("The player will reach the goal.", "goal same same"),
        ("goal same left, blocked up down", "goal same left"),
    ],
)
def test_free_phrasing_on_the_lake(text, expected):
    assert claimed(text, LAKE) == expected


@pytest.mark.parametrize("task", [LAKE, SOKOBAN, make_task(EnvConfig("sokoban_hard", boxes=2))])
def test_true_descriptions_are_judged_exactly_right(task):
    env = task.make_env("train")
    for seed in range(60):
        env.reset(seed=seed)
        env.step(seed % 4)
        truth = task.truth(env)
        verdict = judge(truth.description, truth, task.kinds)
        assert (verdict.score, verdict.exact) == (pytest.approx(1), True)


@pytest.mark.parametrize(
    ("text", "score"),
    [
        ("goal below right, hole same right, hole below same", 1.0),
        ("goal below right", 0.7),
        ("goal below right, hole same right", 0.7 + 0.3 * 2 / 3),
        ("goal above left, hole same right, hole below same", 0.3),
        ("The goal is below right. The goal is above left.", 0.0),
        (
            ", ".join(f"{kind} {r} {c}" for kind in ("goal", "hole") for r, c in EVERY_PLACE),
            0.0,
        ),
        ("goal below right" + "".join(f", hole {r} {c}" for r, c in EVERY_PLACE), 0.7),
        ("goal below right, hole same right, hole below same, hole above left", 0.7 + 0.3 * 4 / 5),
    ],
)
def test_scores_on_the_lake(text, score):
    assert judge(text, truth_of(LAKE, "SFH\nFFF\nHFG"), LAKE.kinds).score == pytest.approx(score)


def test_saying_nothing_earns_nothing_even_without_holes_and_lowers_the_parse_rate():
    truth = truth_of(LAKE, "SG")
    right, empty = (judge(text, truth, LAKE.kinds) for text in ("goal same right", "nice ice"))
    assert empty.score == 0
    assert summarize([(right, empty), (right, right)])["parse_rate"] == 0.75


WORDS = [
    "box",
    "target",
    "player",
    "above",
    "left",
    "same",
    "the",
    "and",
    "not",
    "on",
    ".",
    "another",
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=4), max_size=30).map(" ".join))
def test_any_text_scores_between_zero_and_one(text):
    assert 0 <= judge(text, truth_of(SOKOBAN, "#@$.#"), SOKOBAN.kinds).score <= 1
