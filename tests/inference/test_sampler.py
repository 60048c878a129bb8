from collections import Counter

import numpy as np
import pytest
import torch
from helpers import (
    context_of,
    gradients,
    make_agent,
    make_runners,
    ragged_rollout,
    replies,
    roll_out,
    stock_log_probs,
    stock_model,
    targets_for,
)
from torch.testing import assert_close

from rwm_lit.episode import Prompt
from rwm_lit.inference import sampler
from rwm_lit.inference.session import DecodeSession
from rwm_lit.models import attention, networks
from rwm_lit.rollout import batching
from rwm_lit.rollout.batching import Batcher, sequences_of
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.training.targets import sampled_log_probs
from rwm_lit.utils.chunks import token_chunks


@torch.no_grad()
def trainer_log_probs(agent, rollout, budget=4096):
    batcher = Batcher.of(agent.actor, budget, rollout)
    result = torch.empty(batcher.generated())
    for batch in batcher.batches():
        result[batch.token_indices] = agent.actor(batch, agent.sampling.temperature)[0]
    return result


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@pytest.mark.parametrize("train_vision", [True, False])
def test_sampler_and_trainer_equal_one_stock_forward_pass(folders, family, train_vision):
    """The folder's model has dropout, and for Qwen top_k=1 and a repetition penalty."""
    agent = make_agent(
        folders[family], backbone={"train_vision": train_vision}, engine={"token_budget": 100}
    )
    rollout, model = ragged_rollout(agent), stock_model(folders[family])
    assert [len(episode.turns) for episode in rollout.episodes] == [1, 2, 3, 4, 1]
    with torch.no_grad():
        parts = [stock_log_probs(model, agent, e, 0.7) for e in rollout.episodes]
    assert_close(sampled_log_probs(rollout), torch.cat(parts), atol=2e-4, rtol=0)
    for budget in 1, 4096:  # each row alone, and all in one ragged batch
        assert_close(trainer_log_probs(agent, rollout, budget), torch.cat(parts), atol=2e-4, rtol=0)


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@pytest.mark.parametrize("cpu_block", [512, -512], ids=["short rows", "long rows"])
def test_gradients_equal_the_stock_models(folders, family, cpu_block, monkeypatch):
    monkeypatch.setattr(attention, "CPU_BLOCK", cpu_block)
    agent, model = make_agent(folders[family]), stock_model(folders[family])
    rollout = ragged_rollout(agent)
    for batch in Batcher.of(agent.actor, 4096, rollout).batches():
        agent.actor(batch, 0.7)[0].sum().backward()
    for episode in rollout.episodes:
        stock_log_probs(model, agent, episode, 0.7).sum().backward()
    ours = dict(agent.actor.model.named_parameters())
    for name, theirs in model.named_parameters():
        assert (ours[name].grad - theirs.grad).norm() < 1e-3 * theirs.grad.norm() + 1e-4, name


def test_an_episode_is_the_same_alone_and_among_others():
    agent = make_agent()
    together = replies(ragged_rollout(agent, range(6)))
    assert [replies(ragged_rollout(agent, [seed]))[0] for seed in range(6)] == together


def test_no_token_is_computed_twice_and_finished_rows_cost_nothing():
    agent, computed = make_agent(), []
    embedding = agent.actor.model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, __: computed.append(len(inputs[0])))
    rollout = ragged_rollout(agent, range(8))
    needed = sum(len(sequences_of(episode)[0].ids) - 1 for episode in rollout.episodes)
    assert sum(computed) == len(rollout.episodes[0].prefix_ids) + needed


def test_a_frozen_tower_encodes_each_distinct_image_once_for_all_networks(monkeypatch):
    agent, encoded = make_agent(backbone={"train_vision": False}), []
    encode = agent.spec.family.encode
    monkeypatch.setattr(
        agent.spec.family, "encode", lambda m, p: encoded.append(len(p)) or encode(m, p)
    )
    rollout = roll_out(agent, make_runners(agent, [0, 0, 1]))  # gibberish moves nothing
    for batch in Batcher.of(agent.actor, 4096, rollout).batches():
        agent.actor(batch, 1.0), agent.reference(batch, 1.0), agent.critic(batch)
    assert sum(encoded) == 2
    assert rollout.timer.seconds["vision"] > 0


def test_control_and_unused_tokens_are_never_sampled_however_likely(folders):
    agent = make_agent(folders["qwen"])
    tokenizer, config = agent.spec.family.processor.tokenizer, agent.spec.family.config
    forbidden = [config.image_token_id, config.vision_start_token_id, len(tokenizer) + 3]
    boost = torch.zeros(config.text_config.vocab_size).index_fill(0, torch.tensor(forbidden), 50)
    agent.actor.model.lm_head.register_forward_hook(lambda _, __, logits: logits + boost)
    rollout = roll_out(agent, make_runners(agent, range(4)))
    assert not set(forbidden) & {i for turn in rollout.turns() for i in turn.reply.ids}
    assert_close(trainer_log_probs(agent, rollout), sampled_log_probs(rollout), atol=1e-4, rtol=0)
    assert sampled_log_probs(rollout).min() > -20


def test_the_models_own_generation_settings_are_ignored(folders):
    agent = make_agent(folders["qwen"], max_reply_tokens=1)
    runners = make_runners(agent, [0] * 16)
    for skip, runner in enumerate(runners):
        runner.uniforms = np.random.default_rng(skip).random
    assert (
        len({e.turns[0].reply.ids[0] for e in roll_out(agent, runners).episodes}) > 3
    )  # not top_k=1


def test_draws_follow_the_distribution():
    log_probs = torch.tensor([0.0, 0.2, 0.0, 0.5, 0.3, 0.0]).log().expand(1000, -1)
    uniforms = (torch.arange(1000, dtype=torch.float64) + 0.5) / 1000
    assert Counter(sampler.draw(log_probs, uniforms).tolist()) == {1: 200, 3: 500, 4: 300}
    assert sampler.draw(log_probs[:2], uniforms.new_tensor([0, 1 - 2**-53])).tolist() == [1, 4]


def test_the_head_gives_the_same_in_chunks(monkeypatch):
    actor = make_agent().actor
    hidden, ids = (
        torch.randn(50, actor.model.lm_head.in_features, requires_grad=True),
        torch.arange(50),
    )

    def results():
        log_probs, entropy = actor.score(hidden, ids, 0.7, entropy=True)
        return log_probs, entropy, torch.autograd.grad((log_probs + entropy).sum(), hidden)

    whole = results()
    assert_close(
        whole[1],
        torch.distributions.Categorical(
            logits=actor.distribution(actor.logits(hidden), 0.7)
        ).entropy(),
    )
    monkeypatch.setattr(networks, "LOGITS_PER_CHUNK", 7 * len(actor.ban))
    assert_close(results(), whole)


@torch.no_grad()
def test_peeking_leaves_a_session_as_it_was():
    agent = make_agent()
    peeked, plain = (
        DecodeSession(agent.actor, [1, 2, 3], rows=2, longest=9, plan=agent.spec.plan)
        for _ in range(2)
    )
    peeked.peek([[9] * 40, [8] * 3])
    assert_close(*(session.extend([Prompt([4]), Prompt([5, 6])]) for session in (peeked, plain)))


def test_chunks_respect_the_budget():
    assert list(token_chunks([3, 3, 9, 1, 2, 4], 6)) == [
        slice(0, 2),
        slice(2, 3),
        slice(3, 5),
        slice(5, 6),
    ]


@pytest.mark.parametrize("name", ["qwen", "qwen3"])
def test_a_group_reads_and_trains_on_its_first_prompt_once(folders, monkeypatch, name):
    agent, levels = make_agent(folders[name]), ["SFFF\nFFFF\nFFFF\nFFFG", "SFFF\nFHFF\nFFFF\nFFFG"]
    runners = [
        EpisodeRunner(context_of(agent), np.random.default_rng(i), "train", levels[i in (2, 3)])
        for i in range(5)
    ]
    rollout, model = roll_out(agent, runners), stock_model(folders[name])
    with torch.no_grad():
        expected = torch.cat([stock_log_probs(model, agent, e, 0.7) for e in rollout.episodes])
    assert_close(sampled_log_probs(rollout), expected, atol=1e-4, rtol=0)
    found, tokens, targets = [], [], targets_for(agent, rollout)
    for least in 1, 10**9:
        monkeypatch.setattr(batching, "LEAST_SAVED", least)
        batches = batching.Batcher.of(agent.actor, 10**5, rollout).batches()
        tokens.append(sum(len(batch.inputs.tokens.ids) for batch in batches))
        found.append(gradients(agent, rollout, targets, 10**5))
    repeated = sum(len(rollout.episodes[i].turns[0].prompt_ids) - 1 for i in (1, 3, 4))
    assert tokens[1] - tokens[0] == repeated - len(rollout.episodes[0].prefix_ids)
    assert_close(*found, atol=1e-4, rtol=1e-3)
