import copy
from itertools import chain

import pytest
import torch
from helpers import gradients, make_agent, pay, ragged_rollout, reply, scripted_rollout, targets_for
from torch.testing import assert_close

from rwm_lit.config import AdvantageConfig, PPOConfig
from rwm_lit.errors import UserError
from rwm_lit.rewards.base import Reward
from rwm_lit.training.learner import mini_batches
from rwm_lit.training.targets import Estimates, compute_targets

OPEN = "SFFF\nFFFF\nFFFF\nFFFG"


@pytest.mark.parametrize("estimator", ["bi_level", "token_level"])
def test_records_become_the_worked_examples_targets(estimator):
    rollout = scripted_rollout(agent := make_agent(), (OPEN, ["a", "ab", "a"]))
    for turn, reward in zip(rollout.turns(), [0.5, -0.1, 10], strict=True):
        turn.rewards = {"step": reward - 1, "scr": 1}
    values = torch.tensor([0.2, -0.1, 0.4, 0.3, 0.8, 1.0, 0.5])
    kl_rewards = torch.tensor([-0.01, 0.02, -0.03, 0, -0.02, 0.01, -0.04])
    estimates = Estimates(-kl_rewards / 0.5, torch.zeros(7), values)
    config = AdvantageConfig(estimator, 0.9, 0.8, 0.99, 0.8, kl_weight=0.5)
    targets = compute_targets(rollout, estimates, config, agent.spec.contexts)
    raw = {
        "bi_level": [4.368286, 5.905664, 4.234270, 5.514230, 6.341200, 6.997320, 9.460000],
        "token_level": [2.606785, 3.681547, 3.996903, 5.214524, 5.962783, 7.314120, 9.860000],
    }
    expected = torch.tensor(raw[estimator])
    assert_close(targets.returns, expected + values)
    assert_close(targets.advantages, (expected - expected.mean()) / expected.std())


def test_a_reward_that_misses_a_turn_is_an_error():
    class Short(Reward):
        name = "short"

        def __call__(self, episode):
            return [1.0]

    agent = make_agent()
    with pytest.raises(UserError, match="short reward must give one number for each turn"):
        pay(agent, scripted_rollout(agent, (OPEN, ["a", "b"])), Short())


def test_a_value_depends_on_the_image_and_on_earlier_tokens_only():
    agent = make_agent()
    rollout = scripted_rollout(agent, (OPEN, [reply()]))
    changed = copy.deepcopy(rollout)
    changed.episodes[0].turns[0].reply.ids[5] += 1
    elsewhere = scripted_rollout(agent, ("FFFG\nFHFF\nFFFF\nSFFF", [reply()]))
    base, token, image = (targets_for(agent, r).old_values for r in (rollout, changed, elsewhere))
    assert torch.equal(base[:6], token[:6])
    assert base[6] != token[6]
    assert base[0] != image[0]


def test_the_gradient_is_the_same_for_any_micro_batch_size():
    agent = make_agent()
    rollout = ragged_rollout(agent)
    targets = targets_for(agent, rollout)
    whole, cut = (gradients(agent, rollout, targets, budget) for budget in (4096, 1))
    assert all(gradient.any() for gradient in whole.values())
    assert_close(cut, whole, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@pytest.mark.parametrize("lora_rank", [None, 2])
def test_bf16_keeps_trained_weights_and_rotary_buffers_in_fp32(folders, family, lora_rank):
    settings = {"precision": "bf16", "lora_rank": lora_rank, "train_vision": not lora_rank}
    agent = make_agent(folders[family], backbone=settings)
    assert {p.dtype for p in agent.parameters() if p.requires_grad} == {torch.float32}
    assert {p.dtype for p in agent.parameters() if not p.requires_grad} == {torch.bfloat16}
    assert {b.dtype for name, b in agent.named_buffers() if "inv_freq" in name} == {torch.float32}
    rollout = ragged_rollout(agent)  # a pass without gradients must not strip the next one's
    found = gradients(agent, rollout, targets_for(agent, rollout), 4096)
    assert all(gradient is not None and gradient.isfinite().all() for gradient in found.values())
    weight = next(
        p for name, p in agent.actor.named_parameters() if p.requires_grad and "lora_A" not in name
    )
    before = weight.detach().clone()
    torch.optim.AdamW([weight], lr=1e-6).step()
    assert (weight != before).float().mean() > 0.95


def test_under_lora_the_three_networks_share_one_backbone(folders):
    agent = make_agent(folders["qwen"], backbone={"lora_rank": 2, "train_vision": False})
    actor = dict(agent.actor.named_parameters())
    for network in agent.critic, agent.reference:
        for name, parameter in network.model.named_parameters(prefix="model"):
            assert (parameter is actor[name]) == ("lora_" not in name)
    assert all("lora_" in name or "critic.head" in name for name in agent.state_dict())


def test_mini_batches_are_of_even_size():
    batches = mini_batches(0, 0, 9, PPOConfig(mini_batch=8))
    assert (list(map(len, batches)), sorted(chain(*batches))) == ([5, 4], list(range(9)))
