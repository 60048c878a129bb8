"""From a rewarded rollout to PPO's targets: values, KL and advantages."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from rwm_lit import ranks
from rwm_lit.algo import advantages
from rwm_lit.algo.losses import Targets
from rwm_lit.config import AdvantageConfig
from rwm_lit.episode import Rollout
from rwm_lit.models.networks import Batch
from rwm_lit.rollout.batching import Batcher
from rwm_lit.rollout.game import Rules


@dataclass(frozen=True)
class Estimates:
    """What the networks made of each generated token, before the update: [generated tokens]."""

    log_probs: Tensor
    reference_log_probs: Tensor
    values: Tensor

    @property
    def kl(self) -> Tensor:
        return self.log_probs - self.reference_log_probs


def sampled_log_probs(rollout: Rollout) -> Tensor:
    return torch.tensor([log_prob for turn in rollout.turns() for log_prob in turn.reply.log_probs])


@torch.no_grad()
def per_token(network: Callable[[Batch], Tensor], batcher: Batcher) -> Tensor:
    """A network's number for each generated token. Each rank works out its own episodes'."""
    numbers = torch.zeros(batcher.generated(), device=batcher.device)
    for batch in batcher.batches():
        numbers[batch.slots] = network(batch)
    return ranks.add_up(numbers)


def targets_of(
    rollout: Rollout,
    estimates: Estimates,
    dense_rewards: Collection[str],
    config: AdvantageConfig,
    rulebook: Mapping[str, Rules],
) -> Targets:
    rewards, mask = _turn_table(rollout, dense_rewards)

    def spread(flat: Tensor) -> Tensor:  # on the host, where a loop of small steps is quickest
        return torch.zeros(mask.shape).masked_scatter(mask, flat.cpu())

    inputs = rewards, spread(-config.kl_weight * estimates.kl), spread(estimates.values), mask
    tokens = config.token_gamma, config.token_lambda
    if config.estimator == "bi_level":
        own = torch.tensor([rulebook[e.task].prompts.task.turn_gamma for e in rollout.episodes])
        turn_gamma = own if config.turn_gamma is None else config.turn_gamma
        table = advantages.bi_level(*inputs, turn_gamma, config.turn_lambda, *tokens)
    else:
        table = advantages.token_level(*inputs, *tokens)
    raw = table[mask].to(estimates.values.device)
    return Targets(
        estimates.log_probs, estimates.values, advantages.whiten(raw), raw + estimates.values
    )


def _turn_table(rollout: Rollout, dense_rewards: Collection[str]) -> tuple[Tensor, Tensor]:
    """Each turn's summed reward, and a mask of its generated tokens."""
    for name in dense_rewards:
        if any(name not in turn.rewards for turn in rollout.turns()):
            raise RuntimeError(f"the {name} reward is configured, but no callback added it")
    rewards = [[sum(turn.rewards.values()) for turn in e.turns] for e in rollout.episodes]
    lengths = [[len(turn.reply.ids) for turn in e.turns] for e in rollout.episodes]
    most = max(map(len, lengths))
    reward_table, length_table = (
        torch.tensor([[*row, *[0.0] * (most - len(row))] for row in rows])
        for rows in (rewards, lengths)
    )
    return reward_table, torch.arange(int(length_table.max())) < length_table[..., None]
