"""What counts as success in a user's environment, and the signs that such a rule is mistaken."""

import difflib
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Discrete

from rwm_lit.config import EnvConfig
from rwm_lit.errors import UserError

OTHER_RULES = "use reward, info.KEY or observation=VALUE, or use ended if every ending is a success"


class SuccessRule:
    """`data.env.success`, for one episode."""

    def __init__(self, config: EnvConfig, space: Space[Any], first_observation: Any) -> None:
        self._name, self._rule = config.name, config.success or ""
        self._last_reward: float | None = None
        if self._rule.startswith("observation"):
            self._goal = self._read_goal(space, first_observation)

    def holds(self, observation: Any, reward: float, ended: bool, info: Mapping[str, Any]) -> bool:
        rule, last, self._last_reward = self._rule, self._last_reward, reward
        if rule == "reward":
            return ended and reward > 0
        if rule.startswith("observation"):
            return np.array_equal(np.ravel(observation), self._goal)
        if rule.startswith("info."):
            # Some give the key only as they terminate, so until then only a misspelling shows.
            key, keys = rule.removeprefix("info."), list(map(str, info))
            if key not in keys and (ended or difflib.get_close_matches(key, keys, cutoff=0.7)):
                raise UserError(f"data.env.success is {rule}, but the last info has {keys}")
            return bool(info.get(key))
        # An ending that is a success pays more than going on, or else it ends a cost.
        welcome = reward != 0 if last is None else reward > last or 0 > reward == last
        if ended and rule == "terminated" and not welcome:
            raise _counts_a_failure(self._name, reward)
        return ended

    def _read_goal(self, space: Space[Any], observation: Any) -> np.ndarray:
        text, like = self._rule.partition("=")[2].strip(), np.ravel(observation)
        if isinstance(observation, str):
            return np.array([text])
        with suppress(ValueError, TypeError, OverflowError):
            numbers = [float(word) for word in re.findall(r"[^\s,()\[\]]+", text)]
            goal = np.array(numbers, like.dtype).reshape(like.shape)
            listed = not isinstance(space, Discrete) or space.contains(goal[0])
            if listed and like.dtype.kind in "biuf":
                return goal
        raise UserError(f"data.env.success is {self._rule}, but {self._name} observes {space}")


def check_endings(name: str, final_rewards: Collection[float]) -> None:
    """Under `terminated`, an ending that pays nothing is a failure if another pays more."""
    if (least := min(final_rewards)) <= 0 and least < max(final_rewards):
        raise _counts_a_failure(name, least)


def _counts_a_failure(name: str, reward: float) -> UserError:
    return UserError(
        f"{name}: an episode terminated with the reward {reward:g}, which looks like a failure, "
        f"and data.env.success terminated would count it; {OTHER_RULES}"
    )
