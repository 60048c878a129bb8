from collections import Counter

import pytest
from helpers import reply
from hypothesis import given
from hypothesis import strategies as st

from rwm_lit.config import EnvConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.envs.mix import make_task
from rwm_lit.episode import Trace
from rwm_lit.errors import UserError
from rwm_lit.rewards.judge.claims import read_claims
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.parser import parse
from rwm_lit.trace.prompts import Prompts, read_templates

ACTIONS = ("Up", "Down", "Left", "Right")
RETROSPECTION = "<retrospection>none</retrospection>"
TAGS = [f"<{slash}{name}>" for slash in ("", "/") for name in ("think", *FORMATS["rwm"].fields)]


def read(text, form="rwm", first_turn=False):
    return parse(text, FORMATS[form], Moves(ACTIONS), first_turn)


def test_a_well_formed_reply():
    expected = Trace("goal above left", "none", "why not", "goal same left", 2, well_formed=True)
    assert read(reply("Left")) == expected
    assert read(" \n" + reply("Left").replace("><", ">\n  <") + "\n") == expected


@pytest.mark.parametrize("instead", ["", "<retrospection> </retrospection>"])
def test_the_retrospection_may_be_absent_on_the_first_turn_only(instead):
    text = reply().replace(RETROSPECTION, instead)
    assert read(text, first_turn=True).well_formed
    assert not read(text).well_formed


@pytest.mark.parametrize(
    "text",
    [
        "<answer>Down</answer>",
        "Sure! " + reply("Down"),
        reply("Down") + " Done.",
        reply("Down", belief=" "),
        reply("Down").replace("</think>", ""),
        reply("Down").replace(RETROSPECTION, "") + RETROSPECTION,
        reply("Up") + "<answer>Down</answer>",
    ],
)
def test_a_badly_formed_reply_keeps_its_action(text):
    assert (read(text).action, read(text).well_formed) == (1, False)


@pytest.mark.parametrize("answer", ["right", " RIGHT ", "Right.", "'Right'", "**Right**"])
def test_spellings_of_an_action(answer):
    assert read(reply(answer)).action == 3


@pytest.mark.parametrize("answer", ["", "Jump", "Up, Down", "not Up", "Upward"])
def test_an_unusable_answer_is_never_well_formed(answer):
    assert (read(reply(answer)).action, read(reply(answer)).well_formed) == (None, False)


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ("answer", "<answer>Up</answer>"),
        ("react", "<think>hm</think><answer>Up</answer>"),
        ("vagen", reply().replace(RETROSPECTION, "")),
        ("rwm", reply()),
    ],
)
def test_each_format_accepts_only_its_own_replies(form, text):
    assert [name for name in FORMATS if read(text, name).well_formed] == [form]


@given(st.lists(st.sampled_from([*TAGS, "Up", " ", "<", ">"]) | st.text(max_size=5)).map("".join))
def test_any_text_parses_and_fields_come_from_it(text):
    trace = read(text)
    fields = trace.belief, trace.retrospection, trace.reasoning, trace.prediction
    assert all(field in text for field in fields if field is not None)
    assert trace.action is None or "</answer>" in text


@pytest.mark.parametrize("name", ["frozenlake", "sokoban"])
@pytest.mark.parametrize("repeat", [True, False])
def test_prompts_favour_no_action_and_repeat_the_format_on_request(name, repeat):
    prompts = Prompts(make_task(EnvConfig(name)), FORMATS["rwm"], repeat)
    assert [prompts.system.count(action) for action in ACTIONS] == [1] * 4
    shown = Counter(read(prompts.turn(0, start=str(level))).action for level in range(1000))
    assert [shown[action] for action in range(4)] == pytest.approx([250] * 4, abs=40)
    assert ("<retrospection>" in prompts.turn(1)) == repeat


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("name", ["frozenlake", "sokoban_hard", "rooms", "maniskill_stack"])
def test_every_worked_example_is_a_well_formed_reply_that_the_judge_can_read(name, form):
    task, shown = make_task(EnvConfig(name)), set()
    for turn in range(len(task.actions.moves)):
        text = Prompts(task, FORMATS[form], True).turn(turn)
        example = text.partition("another picture:\n")[2].partition("\n")[0]
        trace = parse(example, FORMATS[form], task.actions, first_turn=not turn)
        assert trace.well_formed, example
        if trace.belief and task.kinds[0].measure == "places":
            assert all(read_claims(text, task.kinds) for text in (trace.belief, trace.prediction))
        shown.add(trace.action)
    assert len(shown) == len(task.actions.moves)


def test_a_users_text_is_no_template_and_a_stored_template_reaches_no_code():
    own = {"actions": ["a", "b"], "max_turns": 2, "success": "reward"}
    task = make_task(EnvConfig("CliffWalking-v1", instruction="{{ 1 + 1 }} {%", **own))
    assert Prompts(task, FORMATS["rwm"], False).system.startswith("{{ 1 + 1 }} {%")
    templates = read_templates()
    templates["common"]["opening"] = "{{ env.__class__.__mro__ }}"
    with pytest.raises(UserError, match="unsafe"):
        _ = Prompts(task, FORMATS["rwm"], False, templates=templates).system


FIELD = st.text(max_size=20).filter(lambda text: text.strip() and "<" not in text)


@given(st.sampled_from(list(FORMATS)), st.integers(0, 3), st.lists(FIELD, min_size=4, max_size=4))
def test_what_a_format_renders_is_read_back(form, action, texts):
    fields = dict(zip(FORMATS[form].fields[:-1], texts, strict=False))
    trace = read(FORMATS[form].render(fields | {"answer": ACTIONS[action]}), form)
    assert (trace.action, trace.well_formed) == (action, True)
    found = trace.belief, trace.retrospection, trace.reasoning, trace.prediction
    assert [text for text in found if text] == [text.strip() for text in fields.values()]


@given(
    st.integers(0, 3), st.text(" \n.*'\"!", max_size=4), st.text("abcdef", min_size=1, max_size=4)
)
def test_an_action_survives_decoration_but_not_more_letters(action, around, letters):
    name = ACTIONS[action].swapcase()
    assert Moves(ACTIONS).parse(around + name + around) == action
    assert Moves(ACTIONS).parse(name + around + letters) is None
