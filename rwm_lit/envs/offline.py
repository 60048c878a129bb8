"""A stored task without its environment, for a policy whose observations come from its user."""

from collections.abc import Mapping, Sequence
from typing import Any

from rwm_lit.config import EnvConfig
from rwm_lit.envs.spaces import actions_from
from rwm_lit.envs.task import Split, Task
from rwm_lit.episode import Action, Frame, Truth


class OfflineTask(Task):
    kinds = ()

    def __init__(self, card: Mapping[str, Any]) -> None:
        """`card` is what `Task.card` returned."""
        vars(self).update(card)
        self.config, self.actions = EnvConfig(**card["config"]), actions_from(card["actions"])
        self.name = self.config.name

    def make_env(self, split: Split) -> _NoEnv:
        return _NoEnv()

    def frames(self, observation: Any) -> Sequence[Frame]:
        return ()

    def truth(self, env: Any) -> Truth:
        return Truth(None, {}, (), None, known=False)

    def solver_actions(self, env: Any) -> Sequence[Action]:
        raise NotImplementedError

    def distinct_levels(self, split: Split, count: int) -> list[str]:
        return []


class _NoEnv:
    level = ""

    def reset(self, **_: Any) -> tuple[None, dict[str, Any]]:
        return None, {}

    def step(self, action: Any) -> tuple[None, float, bool, bool, dict[str, Any]]:
        return None, 0.0, False, False, {"success": False}
