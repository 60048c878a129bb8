"""From a rewarded rollout to PPO's targets: values, KL and advantages."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from rwm_lit.algo import advantages
from rwm_lit.algo.losses import Targets
from rwm_lit.config import AdvantageConfig
from rwm_lit.episode import Turn
from rwm_lit.models.networks import Batch
from rwm_lit.rewards.base import TEXT_REWARDS
from rwm_lit.rollout.batching import Batcher, Rollout
from rwm_lit.rollout.runner import TaskContext
from rwm_lit.training.belief_values import BeliefValues
from rwm_lit.training.credit import credit_by_field
from rwm_lit.training.lookahead import preferences
from rwm_lit.utils import distributed


@dataclass(frozen=True)
class Estimates:
    """The networks' outputs before the update. Each tensor is [generated tokens]."""

    log_probs: Tensor
    reference_log_probs: Tensor
    values: Tensor

    @property
    def kl(self) -> Tensor:
        return self.log_probs - self.reference_log_probs


def sampled_log_probs(rollout: Rollout) -> Tensor:
    return torch.tensor([log_prob for turn in rollout.turns() for log_prob in turn.reply.log_probs])


@torch.no_grad()
def per_token(
    network: Callable[[Batch], Tensor], batcher: Batcher, budget: int | None = None
) -> Tensor:
    """A network's output for every generated token. Each rank computes its own episodes."""
    numbers = torch.zeros(batcher.generated(), device=batcher.device)
    for batch in batcher.batches(None, budget):
        numbers[batch.token_indices] = network(batch)
    return distributed.all_reduce(numbers)


def compute_targets(
    rollout: Rollout,
    estimates: Estimates,
    config: AdvantageConfig,
    contexts: Mapping[str, TaskContext],
    belief_values: BeliefValues | None = None,
) -> Targets:
    """Advantages and returns, computed on the host, where loops of small steps are quickest."""
    left_out = TEXT_REWARDS if config.by_field else ()
    rewards = _table(rollout, lambda t: sum(x for k, x in t.rewards.items() if k not in left_out))
    lengths = _table(rollout, lambda turn: len(turn.reply.ids)).long()
    own = torch.tensor([contexts[e.task].prompts.task.turn_gamma for e in rollout.episodes])
    gamma = own if config.turn_gamma is None else torch.full_like(own, config.turn_gamma)
    kl_rewards, values = (-config.kl_weight * estimates.kl).cpu(), estimates.values.cpu()
    choice, others = torch.ones_like(values, dtype=torch.bool), torch.zeros_like(values)
    if config.by_field:
        choice, others = credit_by_field(rollout, estimates.log_probs.cpu(), contexts)

    total, imagined = others + kl_rewards, list[Tensor]()
    if config.uses_critic:
        raw = _gae(config, rewards, lengths, kl_rewards, values, gamma)
        total[choice] = others[choice] + advantages.whiten(raw[choice])
    else:
        played = lengths > 0
        if config.grouped:
            by_turn = _in_groups(config.estimator, rollout, rewards, played, gamma)
        else:
            assert belief_values
            by_turn, imagined = belief_values.estimate(
                rollout.episodes, rewards, gamma, config.turn_lambda, contexts
            )
        if config.estimator != "grpo":  # which has scaled its own
            by_turn = by_turn * torch.rsqrt(by_turn.square().mean() + 1e-8)
        raw = by_turn.repeat_interleave(lengths[played])
        total[choice] += raw[choice]
    success = next(iter(contexts.values())).rewards.success
    found = total, raw + values, *preferences(rollout, imagined, config.lookahead, success)
    device = estimates.values.device
    return Targets(estimates.log_probs, estimates.values, *(x.to(device) for x in found))


def _gae(
    config: AdvantageConfig,
    rewards: Tensor,
    lengths: Tensor,
    kl_rewards: Tensor,
    values: Tensor,
    turn_gamma: float | Tensor,
) -> Tensor:
    mask = torch.arange(int(lengths.max())) < lengths[..., None]
    spread = (torch.zeros(mask.shape).masked_scatter(mask, x) for x in (kl_rewards, values))
    inputs = rewards, next(spread), next(spread), mask
    tokens = config.token_gamma, config.token_lambda
    if config.estimator == "bi_level":
        return advantages.bi_level(*inputs, turn_gamma, config.turn_lambda, *tokens)[mask]
    return advantages.token_level(*inputs, *tokens)[mask]


def _in_groups(
    estimator: str, rollout: Rollout, rewards: Tensor, played: Tensor, gamma: Tensor
) -> Tensor:
    levels = _numbered((episode.task, episode.level) for episode in rollout.episodes)
    if estimator == "grpo":
        return advantages.grpo(rewards, played, levels)[played]
    seen = (
        (episode.task, episode.level, turn.observation.key)
        for episode in rollout.episodes
        for turn in episode.turns
    )
    anchors = torch.zeros_like(played, dtype=torch.long).masked_scatter(played, _numbered(seen))
    return advantages.gigpo(rewards, played, levels, anchors, gamma)[played]


def _table(rollout: Rollout, number: Callable[[Turn], float]) -> Tensor:
    """A number for each turn, as [episodes, turns], with zeros after an episode's end."""
    rows = [list(map(number, episode.turns)) for episode in rollout.episodes]
    most = max(map(len, rows))
    return torch.tensor([[*row, *[0] * (most - len(row))] for row in rows], dtype=torch.float32)


def _numbered(keys: Iterable[Hashable]) -> Tensor:
    """Equal keys get equal numbers."""
    numbers: dict[Hashable, int] = {}
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys])
