"""Generated scores, and scorers that see the history."""

import numpy as np
import pytest
import torch
from helpers import context_of, make_agent, pay, reply, scripted_rollout, stock_model
from torch.testing import assert_close

from rwm_lit.config import ScorerConfig
from rwm_lit.episode import Reply, Unscored
from rwm_lit.inference.engine import Engine
from rwm_lit.rewards.scr.reward import SelfConsistency
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.trace.parser import parse_scores

OPEN = "SFFF\nFFFF\nFFFF\nFFFG"
NAMES = "Up", "Down", "Left", "Right"


@pytest.mark.parametrize(
    ("text", "scores"),
    [
        ("[-1, 0, 0, 5]", [-1, 0, 0, 5]),
        ("+1 \N{MINUS SIGN}2\n3 -0", [1, -2, 3, 0]),
        ("right: 5, LEFT: -5, Up: 1, down: 2", [1, 2, -5, 5]),
        ("1, 2, 3", None),
        ("1, 2, 3, 4, 5", None),
        ("1, 2, 3, 6", None),
        ("1, 2, 3, 4.5", None),
        ("1, 2, 3, " + "9" * 5000, None),
        ("none", None),
    ],
)
def test_reading_a_written_vector(text, scores):
    assert parse_scores(text, NAMES) == scores


def test_generated_scores_are_paid_and_a_bad_vector_is_counted_apart(monkeypatch):
    written = [Reply([], [], text) for text in ("[-1, 0, 0, 5]", "5, 5")]
    monkeypatch.setattr(Engine, "generate", lambda *_: written)
    agent = make_agent()
    rollout = scripted_rollout(agent, (OPEN, [reply("Right", b) for b in "abc"]))
    pay(agent, rollout, SelfConsistency(alpha=0.1, scorer=ScorerConfig("generated")))
    assert [turn.rewards["scr"] for turn in rollout.turns()] == pytest.approx([0.05, 0, 0])
    assert rollout.episodes[0].turns[1].attribution == Unscored.NO_SCORES


def test_generated_scores_with_free_history_are_the_next_turns_retrospection():
    agent, looking_back = make_agent(), reply().replace("none", "-1, -5, 5, -5")
    rollout = scripted_rollout(agent, (OPEN, [reply("Right"), looking_back]))
    pay(agent, rollout, SelfConsistency(alpha=1, scorer=ScorerConfig("generated", "free")))
    assert [turn.rewards["scr"] for turn in rollout.turns()] == [-1, 0]


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@torch.no_grad()
def test_free_history_scores_as_the_stock_model_does_on_the_whole_conversation(folders, family):
    agent, model = make_agent(folders[family]), stock_model(folders[family])
    (episode,) = scripted_rollout(agent, (OPEN, [reply("Down", b) for b in "abc"])).episodes
    scorer, prompts = (
        Scorer(context_of(agent), ScorerConfig(history="free")),
        context_of(agent).prompts,
    )
    rng, expected = np.random.default_rng(0), torch.zeros(2, 4)

    def message(role, text, *images):
        return {"role": role, "content": [*images, {"type": "text", "text": text}]}

    messages, frames, processor = (
        [message("system", prompts.system)],
        [],
        agent.spec.family.processor,
    )
    for i, turn in enumerate(episode.turns[:2]):
        messages += [message("user", turn.observation.text, {"type": "image"})]
        messages += [message("assistant", turn.reply.text)]
        frames.append(agent.spec.family.scaled(turn.observation.images[0]))
        question = message("user", f"{prompts.scorer_system()}\n{prompts.scorer('x', 'y')}")
        text = processor.apply_chat_template([*messages, question], add_generation_prompt=True)
        inputs = dict(processor(text=[text], images=frames, return_tensors="pt"))
        for action in range(4):
            name = scorer.answer(action)
            ids = torch.cat([inputs["input_ids"], torch.tensor([name])], dim=1)
            images = {k: v for k, v in inputs.items() if k.startswith(("pixel", "image"))}
            if family == "qwen":
                images["mm_token_type_ids"] = (ids == model.config.image_token_id).int()
            logits = model(input_ids=ids, **images).logits[0, -len(name) - 1 : -1]
            logits[:, agent.spec.chat.banned_ids] = -torch.inf
            expected[i, action] = logits.log_softmax(-1)[range(len(name)), name].sum()
    asked = [scorer.with_history(Transition("x", "y"), episode.turns[:n], rng) for n in (1, 2)]
    found = scorer.log_probs(agent.policy().engine, asked)
    assert_close(found, expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("chance", [0, 0.2, 1])
def test_dropout_hides_reasoning_and_answer_at_its_rate_and_keeps_the_beliefs(chance):
    agent, rng = make_agent(), np.random.default_rng(0)
    (episode,) = scripted_rollout(agent, (OPEN, [reply("Down", "my belief")])).episodes
    questions = Scorer(context_of(agent), ScorerConfig(history="dropout", dropout=chance))
    asked = (questions.with_history(Transition("x", "y"), episode.turns, rng) for _ in range(300))
    rows = map(questions.prompt, asked)
    texts = [agent.spec.chat.decode(row.ids) for row in rows]
    assert all("my belief" in t and ("why not" in t) == ("<answer>Down" in t) for t in texts)
    assert np.mean(["why not" not in text for text in texts]) == pytest.approx(chance, abs=0.06)
