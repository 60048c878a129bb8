"""Imagining the actions that were not taken."""

from dataclasses import replace

import pytest
import torch
from helpers import context_of, make_agent, reply, scripted_rollout, stock_log_probs, stock_model

from rwm_lit.config import AdvantageConfig, EnvConfig
from rwm_lit.episode import Imagined, Reply
from rwm_lit.inference.packed import PackedConversations
from rwm_lit.training import lookahead
from rwm_lit.training.belief_values import BeliefValues
from rwm_lit.training.lookahead import choice_in, imagine
from rwm_lit.training.targets import Estimates, compute_targets, sampled_log_probs

OPEN = "FFFFF\nFFFFF\nFFSFF\nFFFFF\nFFFFG"
NEAR = "SGFF\nHFFF\nFFFF\nFFFF"
NAMES = "Up", "Down", "Left", "Right"


def trying(action, reasoning="so {}", **fields):
    return reply(action, **fields).replace("why not", reasoning.format(action))


@pytest.mark.parametrize(
    ("reasoning", "found"),
    [
        ("so {}", True),
        ("{0} it is, yes {0}", True),
        ("no name", False),
        ("Up or {}", False),
        ("Down", False),
    ],
)
def test_the_choice_is_where_the_reasoning_first_names_its_one_action(reasoning, found):
    agent = make_agent()
    (turn,) = scripted_rollout(agent, (OPEN, [trying("Left", reasoning)])).turns()
    choice = choice_in(turn, context_of(agent))
    assert (choice is not None) == found
    if choice:
        assert choice.token == turn.reply.ids.index(choice.ids[2])
        assert agent.spec.chat.pieces(choice.ids) == list(NAMES)


@pytest.mark.parametrize("window", [None, 2])
@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@torch.no_grad()
def test_it_writes_what_the_stock_model_would_after_the_other_name(
    folders, monkeypatch, family, window
):
    """The stock model is asked only about an episode's first window."""
    agent, model = make_agent(folders[family], window=window), stock_model(folders[family])
    scripts = [trying("Up"), "no action", trying("Right")], [trying("Left"), trying("Down")]
    rollout, written = scripted_rollout(agent, *[(OPEN, own) for own in scripts]), []
    predict, branch = lookahead._predict_other, PackedConversations.branch

    def noting(conversations, forks, shift, context):
        written.append([[fork.turn for fork in forks.values()], shift])
        predict(conversations, forks, shift, context)

    def briefly(conversations, tokens, limit):
        rests = branch(conversations, tokens, 3)
        written[-1].append([rests[row] for row in tokens])
        return rests

    monkeypatch.setattr(lookahead, "_predict_other", noting)
    monkeypatch.setattr(PackedConversations, "branch", briefly)
    imagine(agent.policy().engine, rollout.episodes, rollout.images, context_of(agent))
    assert [turn.imagined is not None for turn in rollout.turns()] == [True, False, *[True] * 3]
    checked = 0
    for turns, shift, rests in written:
        for turn, rest in zip(turns, rests, strict=True):
            (episode,) = (e for e in rollout.episodes if any(turn is own for own in e.turns))
            earlier = episode.turns[: [turn is own for own in episode.turns].index(True)]
            if turn.opens_window:
                continue
            name = turn.imagined.ids[(turn.trace.action + shift) % 4]
            ids = [*turn.reply.ids[: turn.imagined.token], name, *rest.ids]
            other = replace(episode, turns=[*earlier, replace(turn, reply=Reply(ids, [], ""))])
            likeliest = stock_log_probs(model, agent, other, 1e-3)[-len(rest.ids) :]
            assert (likeliest > -0.7).all()
            checked += 1
    assert checked == (9 if window else 12)


def test_an_action_that_was_never_taken_here_is_preferred_for_what_it_would_lead_to():
    agent, config = make_agent(), AdvantageConfig("belief", by_field=True, lookahead=2)
    wins = NEAR, [trying("Right", belief="goal same right", prediction="goal same same")]
    falls = NEAR, [trying("Down", belief="goal same right", prediction="hole same same")]
    elsewhere = NEAR, [trying("Down", belief="never seen", prediction="hole same same")]
    rollout = scripted_rollout(agent, *[wins] * 4, *[falls] * 3, elsewhere)
    last = rollout.episodes[-1].turns[0]
    choice = choice_in(last, context_of(agent))
    last.imagined = Imagined(choice.token, choice.ids, ["goal same same", *["hole same same"] * 3])
    log_probs = sampled_log_probs(rollout)
    estimates = Estimates(log_probs, log_probs, log_probs)
    targets = compute_targets(rollout, estimates, config, agent.spec.contexts, BeliefValues())
    (place,) = targets.preferences.any(1).nonzero()
    assert place == len(log_probs) - len(last.reply.ids) + choice.token
    assert targets.alternatives[place].tolist() == [choice.ids]
    assert targets.preferences[place].argmax() == NAMES.index("Up")
    assert targets.preferences.sum() == pytest.approx(2 * 0.5**2)  # half of the episodes failed


def test_with_several_moves_a_turn_nothing_is_imagined():
    agent = make_agent(env=EnvConfig("frozenlake", actions_per_turn=3))
    rollout = scripted_rollout(agent, (OPEN, [trying("Up")]))
    imagine(agent.policy().engine, rollout.episodes, rollout.images, context_of(agent))
    assert rollout.episodes[0].turns[0].imagined is None
