"""One episode in progress: its environment on one side, its record on the other."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwm_lit.config import RewardConfig
from rwm_lit.envs.task import Split
from rwm_lit.episode import Episode, Observation, Reply, Trace, Turn
from rwm_lit.models.chat import Chat
from rwm_lit.seeding import level_seed
from rwm_lit.trace.parser import parse
from rwm_lit.trace.prompts import Prompts


@dataclass(frozen=True)
class Rules:
    """What all of a run's episodes have in common."""

    prompts: Prompts
    chat: Chat
    rewards: RewardConfig

    @property
    def turn_prompt_length(self) -> int:
        return len(self.chat.turn(self.prompts.turn(1), [self.chat.end_id]))

    def longest_row(self, max_reply_tokens: int) -> int:
        """An episode's tokens if every reply is cut at this limit."""
        turn = self.turn_prompt_length + max_reply_tokens + 1
        return len(self.chat.opening(self.prompts.opening)) + self.prompts.task.max_turns * turn


class TextGame:
    """For a player that reads and writes text. `Game` adds the tokens."""

    def __init__(
        self,
        prompts: Prompts,
        rewards: RewardConfig,
        rng: np.random.Generator,
        split: Split,
        level: str | None = None,
    ) -> None:
        self.prompts, self.rng, self.over = prompts, rng, False
        self._rewards, self._task = rewards, prompts.task
        self._env: Any = self._task.make_env(split)
        self.frame = self._env.reset(seed=level_seed(rng), options={"level": level})[0]
        self.episode, self.truth = Episode(self._env.level), self._task.truth(self._env)
        self._ids: list[int] = []
        self._ask()

    def parse(self, reply: Reply) -> Trace:
        first_turn = not self.episode.turns
        return parse(reply.text, self.prompts.form, self._task.action_names, first_turn)

    def answer(self, reply: Reply, picture: int = 0) -> None:
        """Read a reply and take its action. A reply with none spends the turn."""
        trace = self.parse(reply)
        if trace.action is not None:
            self.act(trace.action)
        self.record(reply, trace, picture)

    def act(self, action: int) -> None:
        self.frame, self._own_reward, terminated, truncated, info = self._env.step(action)
        self.episode.success, self.over = bool(info["success"]), terminated or truncated
        self.truth = self._task.truth(self._env)

    def record(self, reply: Reply, trace: Trace, picture: int) -> None:
        """Close the turn, and open the next if there is one."""
        pay = self._rewards
        rewards = {
            "success": pay.success * self.episode.success,
            "format": pay.format * trace.well_formed,
            "step": pay.step,
        }
        if pay.environment:
            rewards["environment"] = pay.environment * float(self._own_reward)
        self.episode.turns.append(
            Turn(
                self.observation,
                self._ids,
                picture,
                reply,
                trace,
                self._before,
                self.truth,
                rewards,
            )
        )
        self.episode.last_frame = self.frame
        self.over |= len(self.episode.turns) == self._task.max_turns
        if not self.over:
            self._ask()
        else:
            self.abandon()

    def abandon(self) -> None:
        """Let go of the environment."""
        self._task.put_back(self._env)
        self.over, self._env = True, None

    def solver_actions(self) -> Sequence[int]:
        return self._task.solver_actions(self._env)

    def _ask(self) -> None:
        self._before, self._own_reward = self.truth, 0.0
        self.observation = Observation(self.frame, self.prompts.turn(len(self.episode.turns)))


class Game(TextGame):
    def __init__(
        self, rules: Rules, rng: np.random.Generator, split: Split, level: str | None = None
    ) -> None:
        self._chat = rules.chat
        super().__init__(rules.prompts, rules.rewards, rng, split, level)

    @property
    def unread_ids(self) -> list[int]:
        """What the sampler has yet to read: the last token that it drew, and the new prompt."""
        turns = self.episode.turns
        return (turns[-1].reply.ids[-1:] if turns else []) + self._ids

    def uniforms(self, count: int) -> NDArray[np.float64]:
        """The random numbers from which the next reply's tokens are drawn."""
        return self.rng.random(count)

    def _ask(self) -> None:
        super()._ask()
        turns = self.episode.turns
        self._ids = self._chat.turn(self.observation.text, turns[-1].reply.ids if turns else None)
