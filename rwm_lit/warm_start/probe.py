"""A throwaway head that keeps what the agent sees in its hidden state.

The warm start's actions are random, so nothing else makes the state at the choice depend on the
level. A model trained from scratch then holds it nearly constant there, and PPO has no feature to
tie an action to.
"""

import torch
from torch import Tensor, nn

from rwm_lit.episode import Rollout

MAX_FACTS = 64  # further ones share columns


class FactProbe(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.head = nn.Linear(width, MAX_FACTS)
        self._columns: dict[str, int] = {}

    def labels(self, rollout: Rollout) -> Tensor:
        """Which facts held as each token was written: [generated tokens, facts]."""
        turns = list(rollout.turns())
        held = torch.zeros(len(turns), MAX_FACTS)
        for row, turn in zip(held, turns, strict=True):
            columns = (self._columns.setdefault(f, len(self._columns)) for f in turn.before.facts)
            row[[column % MAX_FACTS for column in columns]] = 1
        lengths = torch.tensor([len(turn.reply.ids) for turn in turns])
        return held.repeat_interleave(lengths, dim=0).to(self.head.weight.device)

    def get_extra_state(self) -> dict[str, int]:
        return self._columns

    def set_extra_state(self, state: dict[str, int]) -> None:
        self._columns = state

    def forward(self, states: Tensor, labels: Tensor) -> Tensor:
        """The summed squared error."""
        errors: Tensor = self.head(states.float()) - labels
        return errors.square().sum()
