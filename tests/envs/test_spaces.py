"""Text, numeric and parameterised actions."""

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import context_of, corridor, make_agent, pay, reply, scripted_rollout
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from rwm_lit.config import SimulatorConfig
from rwm_lit.envs.spaces import actions_from, element_of, spec_of
from rwm_lit.episode import Unscored
from rwm_lit.rewards.scr.reward import SelfConsistency
from rwm_lit.rewards.scr.scorer import Scorer, Transition

TEXT = spaces.Text(8, charset='abc ",')
SPACES = {
    "text": (TEXT, []),
    "box": (spaces.Box(np.float32([-0.1, 0]), np.float32([0.1, np.inf])), []),
    "grid": (spaces.MultiDiscrete([[3, 200]], start=[[-1, 0]]), []),
    "bits": (spaces.MultiBinary(2), []),
    "calls": (
        spaces.OneOf(
            [spaces.MultiDiscrete([200, 50]), TEXT, spaces.Discrete(1), spaces.Discrete(3, start=1)]
        ),
        ["click", "type", "wait", "press"],
    ),
}


def actions_of(name):
    return actions_from(spec_of(*SPACES[name]))


@pytest.mark.parametrize(
    ("name", "answer", "text", "value"),
    [
        ("text", "  a, b ", "a, b", "a, b"),
        ("box", "(0.1, 1e3).", "0.1, 1000", np.float32([0.1, 1000])),
        ("box", "x=\N{MINUS SIGN}.05,y = 0", "-0.05, 0", np.float32([-0.05, 0])),
        ("grid", "[-1, 199.0]", "-1, 199", [[-1, 199]]),
        ("calls", "Click( 120,48 )", "click(120, 48)", (0, [120, 48])),
        ("calls", r'type("a\"b")', r'type("a\"b")', (1, 'a"b')),
        ("calls", "type('a b')", 'type("a b")', (1, "a b")),
        ("calls", "wait", "wait()", (2, 0)),
        ("calls", "press(3)", "press(3)", (3, 3)),
    ],
)
def test_an_answer_becomes_the_spaces_own_value(name, answer, text, value):
    actions = actions_of(name)
    assert actions.parse(answer) == text
    np.testing.assert_equal(
        element_of(SPACES[name][0], *actions.steps(text), SPACES[name][1]), value
    )


@pytest.mark.parametrize(
    ("name", "answer"),
    [
        *(("text", answer) for answer in ("", "z", "a" * 9)),
        *(("box", answer) for answer in ("0.2, 1", "0", "0, 1, 2", "nan, 1", "0, 1e999", "0 or 1")),
        *(("grid", answer) for answer in ("0.5, 1", "2, 1")),
        *(
            ("calls", x)
            for x in ("click(200, 1)", "click()", "jump(1)", "wait(1)", 'type("z")', "press(0)")
        ),
    ],
)
def test_unusable_answers(name, answer):
    assert actions_of(name).parse(answer) is None


@given(
    st.sampled_from(list(SPACES)),
    st.integers(0, 999),
    st.text('abc01.,-() clicktype"', max_size=12),
)
def test_whatever_parses_or_is_drawn_lies_in_the_space(name, seed, answer):
    actions, space = actions_from(json.loads(json.dumps(actions_of(name).spec()))), SPACES[name][0]
    drawn = actions.sample(np.random.default_rng(seed))
    for action in filter(None, [drawn, actions.parse(answer)]):
        assert actions.parse(action) == action
        assert space.contains(element_of(space, *actions.steps(action), SPACES[name][1]))


def agent_for(actions, **arguments):
    named = {"actions": ["click", "type", "wait"]} if actions == "calls" else {}
    env = corridor(named, actions=actions, **arguments)
    return make_agent(env=env, simulators=SimulatorConfig(workers=0))


def test_the_prompt_gives_the_ranges_and_a_bad_reply_never_reaches_the_environment(tmp_path):
    agent = agent_for("calls", log=(log := tmp_path / "log"))
    assert "from 0 to 199, then from 0 to 49" in context_of(agent).prompts.system
    log.write_text("")
    texts = [reply("click(300, 1)"), reply("click(120, 48)"), "type(tea)"]
    assert len(scripted_rollout(agent, ("1", texts)).turns()) == 3
    assert log.read_text() == "(0, array([120,  48]))\n"


def test_scr_is_the_margin_over_other_actions_of_the_rollout(monkeypatch):
    agent, asked = agent_for("text"), []
    chances = {"aa": 0.6, "bb": 0.3, "cc": 0.1}

    def log_probs(scorer, engine, transitions):
        asked.extend(own.candidates for own in transitions)
        return torch.tensor([[chances[x] for x in own.candidates] for own in transitions]).log()

    monkeypatch.setattr(Scorer, "log_probs", log_probs)
    rollout = scripted_rollout(agent, *[("1", [reply(x), reply("zz")]) for x in chances])
    pay(agent, rollout, SelfConsistency(alpha=1))
    assert [sorted(own) for own in asked] == [list(chances)] * 3
    assert [e.turns[0].rewards["scr"] for e in rollout.episodes] == pytest.approx([0.3, -0.3, -0.5])
    alone = scripted_rollout(agent, ("1", [reply("aa"), reply("aa")]))
    pay(agent, alone, SelfConsistency())
    assert alone.turns()[0].attribution == Unscored.NO_RIVALS


def test_each_prompt_is_scored_on_its_own_candidates():
    agent = agent_for("text")
    scorer, engine = Scorer(context_of(agent)), agent.policy().engine
    asked = [Transition("a", "b", candidates=own) for own in [("x", "longer"), ("longer", "yy")]]
    together = scorer.log_probs(engine, asked)
    assert_close(together, torch.cat([scorer.log_probs(engine, [one]) for one in asked]))
    assert together[0, 1] == pytest.approx(together[1, 0].item(), abs=1e-4)


@pytest.mark.parametrize(
    ("space", "answer", "value"),
    [
        (spaces.Discrete(4, start=1), "stop", 3),
        (spaces.OneOf([spaces.Discrete(1), spaces.Text(3), spaces.Discrete(9)]), "stop(7)", (2, 7)),
    ],
)
def test_a_choice_without_a_name_is_passed_over(space, answer, value):
    actions = actions_from(spec_of(space, names := ["go", None, "stop"]))
    assert list(actions.moves) == ["go", "stop"]
    assert element_of(space, *actions.steps(actions.parse(answer)), names) == value
