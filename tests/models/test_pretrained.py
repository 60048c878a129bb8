"""The published SmolVLM-256M, on the CPU."""

import pytest
import torch
from helpers import (
    context_of,
    curve,
    fit,
    from_the_hub,
    load,
    make_agent,
    make_runners,
    ragged_rollout,
    stock_log_probs,
    stock_model,
)
from torch.testing import assert_close
from transformers import AutoProcessor

from rwm_lit.export import export
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import Demonstrator

pytestmark = pytest.mark.download
SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


@pytest.mark.parametrize(
    ("name", "path"),
    [
        (SMOLVLM, "packed"),
        (SMOLVLM, "general"),
        ("HuggingFaceTB/SmolVLM2-256M-Video-Instruct", "packed"),
    ],
)
@torch.no_grad()
def test_the_sampler_equals_the_stock_model(name, path):
    backbone = {"lora_rank": 2, "train_vision": False, "image_size": 128}
    agent, model = (
        make_agent(
            from_the_hub(name), backbone=backbone, engine={"path": path}, max_reply_tokens=5
        ),
        stock_model(name),
    )
    rollout = ragged_rollout(agent, range(3))
    for episode in rollout.episodes:
        sampled = torch.tensor([x for turn in episode.turns for x in turn.reply.log_probs])
        expected = stock_log_probs(model, agent, episode, 0.7)
        assert_close(sampled, expected, atol=2e-3, rtol=0)


def test_a_short_lora_run_learns_the_format_and_updates_its_adapters(tmp_path):
    fit(
        tmp_path,
        "--config=conf/env/frozenlake.yaml",
        "--config=conf/model/smolvlm.yaml",
        "--model.backbone.image_size=128",
        "--warm_start.steps=40",
        "--warm_start.episodes=2",
        "--warm_start.lr=2e-3",
        "--data.episodes=4",
        "--data.val_episodes=4",
        "--trainer.max_epochs=1",
    )
    assert curve(tmp_path, "action/valid")[1] > 0.8
    assert curve(tmp_path, "scr/scored")[1] > 0
    assert curve(tmp_path, "policy/sampler_gap")[1] < 0.02
    weights = load(tmp_path / "last.ckpt")["state_dict"]
    name = next(name for name in weights if name.startswith("actor") and "lora_B" in name)
    assert not torch.equal(weights[name], weights[name.replace("actor", "reference")])
    export([str(tmp_path), f"--out={tmp_path / 'exported'}"])  # which checks its own logits
    assert AutoProcessor.from_pretrained(tmp_path / "exported").image_seq_len == 4


def test_untrained_it_answers_the_scorers_question_with_an_action():
    agent = make_agent(from_the_hub(SMOLVLM), backbone={"lora_rank": 2, "train_vision": False})
    turns = [
        e.turns[0] for e in play(make_runners(agent, range(16)), Demonstrator(single_turn=True))
    ]
    asked = [Transition(turn.before.description, turn.after.description) for turn in turns]
    together = Scorer(context_of(agent)).log_probs(agent.policy().engine, asked).exp().sum(1)
    print(f"the candidates together get {together.mean():.2f}")
    assert together.mean() > 0.3
