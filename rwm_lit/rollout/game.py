"""One episode in progress: its environment on one side, its record on the other."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwm_lit.config import RewardConfig
from rwm_lit.envs.task import Split
from rwm_lit.episode import Action, Episode, Observation, Reply, Trace, Turn, digest_of
from rwm_lit.errors import SimulatorCrash
from rwm_lit.models.chat import Chat
from rwm_lit.seeding import level_seed
from rwm_lit.trace.parser import parse
from rwm_lit.trace.prompts import Prompts


@dataclass(frozen=True)
class Rules:
    """What all of a run's episodes of one task have in common."""

    prompts: Prompts
    chat: Chat
    rewards: RewardConfig
    briefing: str = ""  # a long one, to reckon lengths by

    @cached_property
    def opening_ids(self) -> list[int]:
        return self.chat.opening(self.prompts.opening)

    @cached_property
    def turn_prompt_length(self) -> int:
        texts = (self.prompts.turn(index, self.briefing) for index in (0, 1))
        return max(len(self.chat.turn(text, [self.chat.end_id])) for text in texts)

    def longest_row(self, max_reply_tokens: int) -> int:
        """A context's tokens if every reply is cut at this limit."""
        turns = min(filter(None, [self.prompts.task.max_turns, self.prompts.window]))
        return len(self.opening_ids) + turns * (self.turn_prompt_length + max_reply_tokens + 1)

    def prompt_ids(self, text: str, last: Turn | None, opens_window: bool) -> list[int]:
        """A new window begins with the last turn, whole, and so with its belief."""
        if last is None:
            return self.chat.turn(text, None)
        carried = (
            self.chat.turn(last.observation.text, None) + last.reply.ids if opens_window else []
        )
        return carried + self.chat.turn(text, last.reply.ids)


class TextGame:
    """For a player that reads and writes text. `Game` adds the tokens."""

    def __init__(
        self,
        prompts: Prompts,
        rewards: RewardConfig,
        rng: np.random.Generator,
        split: Split,
        level: str | None = None,
        seed: int | None = None,
    ) -> None:
        """It holds no environment until it starts. The games of a group share a `seed` for it."""
        self.prompts, self.task, self._rewards = prompts, prompts.task, rewards
        self._first_rng, self._split, self._level, self._seed = rng, split, level, seed
        self.over, self.crashes, self._caused = False, 0, 0
        self.crash: SimulatorCrash | None = None  # what ended the latest try
        self._env: Any = None

    def start(self) -> None:
        """After a crash it is the same episode again, unless it seems to be the cause."""
        self.rng = copy.deepcopy(self._first_rng)
        if self._caused > 1:
            self.rng = self.rng.spawn(self._caused)[-1]
        self.over, self.crash, self._env = False, None, self.task.make_env(self._split)
        seed = level_seed(self.rng) if self._seed is None or self._caused > 1 else self._seed
        self.frame = self._env.reset(seed=seed, options={"level": self._level})[0]
        self.episode = Episode(self.task.name, level=self._env.level, crashes=self.crashes)
        self.truth = self.task.truth(self._env)
        self.history: list[Turn] = []  # the turns in the window
        self._ids: list[int] = []
        self._ask()

    def parse(self, reply: Reply) -> Trace:
        first_turn = not self.episode.turns
        return parse(reply.text, self.prompts.form, self.task.actions, first_turn)

    def answer(self, reply: Reply, picture: int = 0) -> None:
        """Read a reply and take its action. A reply with none spends the turn."""
        trace = self.parse(reply)
        if trace.action is not None:
            self.act(trace.action)
        self.record(reply, trace, picture)

    def act(self, action: Action) -> None:
        for step in self.task.actions.steps(action):
            self.frame, reward, terminated, truncated, info = self._env.step(step)
            self.episode.success, self.over = bool(info["success"]), terminated or truncated
            self._own_reward += float(reward)
            if self.over:
                break
        self.truth = self.task.truth(self._env)

    def record(self, reply: Reply, trace: Trace, picture: int) -> None:
        """Close the turn, and open the next if there is one."""
        pay = self._rewards
        rewards = {
            "success": pay.success * self.episode.success,
            "format": pay.format * trace.well_formed,
            "step": pay.step,
        }
        if pay.environment:
            rewards["environment"] = pay.environment * self._own_reward
        truths = self._before, self.truth
        turn = Turn(
            self.observation, self._ids, picture, reply, trace, *truths, rewards, self.opens_window
        )
        self.episode.turns.append(turn)
        self.history.append(turn)
        self.episode.last_frame = self.frame
        self.over |= len(self.episode.turns) == self.task.max_turns
        if not self.over:
            self._ask()
        else:
            self.abandon()

    def abandon(self, crash: SimulatorCrash | None = None) -> None:
        """Let go of the environment."""
        self.task.put_back(self._env)
        self.over, self._env, self.crash = True, None, crash
        if crash:
            self.crashes, self._caused = self.crashes + 1, self._caused + crash.caused

    def solver_action(self) -> Action:
        choices: Sequence[Action] = self.task.solver_actions(self._env)
        return choices[int(self.rng.integers(len(choices)))]

    def random_action(self) -> Action:
        return self.task.random_action(self._env, self.rng)

    def _ask(self) -> None:
        self._before, self._own_reward = self.truth, 0.0
        self.opens_window = len(self.history) == self.prompts.window
        if self.opens_window:
            del self.history[:-1]
        briefing = self.task.briefing(self._env)
        text = self.prompts.turn(len(self.episode.turns), briefing, self.episode.level)
        self.observation = Observation(self.frame, text, briefing, digest_of(self.frame))


class Game(TextGame):
    def __init__(
        self,
        rules: Rules,
        rng: np.random.Generator,
        split: Split,
        level: str | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(rules.prompts, rules.rewards, rng, split, level, seed)
        self.rules = rules

    @property
    def unread_ids(self) -> list[int]:
        """What the sampler has yet to read: the last token that it drew, and the new prompt."""
        goes_on = self.history and not self.opens_window
        return (self.history[-1].reply.ids[-1:] if goes_on else []) + self._ids

    def uniforms(self, count: int) -> NDArray[np.float64]:
        """The random numbers from which the next reply's tokens are drawn."""
        return self.rng.random(count)

    def _ask(self) -> None:
        super()._ask()
        last = self.history[-1] if self.history else None
        self.episode.opening_ids = self.rules.opening_ids
        self._ids = self.rules.prompt_ids(self.observation.text, last, self.opens_window)
