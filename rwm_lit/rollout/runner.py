"""Episode runners: each steps one environment and records its episode."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwm_lit.config import RewardConfig
from rwm_lit.envs.task import Split
from rwm_lit.episode import Action, Episode, Observation, Prompt, Reply, Trace, Turn, digest_of
from rwm_lit.errors import SimulatorCrash
from rwm_lit.models.chat import Chat
from rwm_lit.trace.parser import parse
from rwm_lit.trace.prompts import Prompts
from rwm_lit.utils.seeding import level_seed


@dataclass(frozen=True)
class TaskContext:
    """What all of a run's episodes of one task have in common."""

    prompts: Prompts
    chat: Chat
    rewards: RewardConfig
    briefing: str = ""  # the longest one seen, to estimate prompt lengths

    @cached_property
    def prefix_ids(self) -> list[int]:
        return self.chat.prefix(self.prompts.system)

    @cached_property
    def turn_prompt_length(self) -> int:
        texts = (self.prompts.turn(index, self.briefing) for index in (0, 1))
        return max(len(self.chat.turn(text, [self.chat.end_id])) for text in texts)

    def longest_sequence(self, max_reply_tokens: int) -> int:
        """The tokens in the context if every reply reaches this limit."""
        turns = min(filter(None, [self.prompts.task.max_turns, self.prompts.window]))
        return len(self.prefix_ids) + turns * (self.turn_prompt_length + max_reply_tokens + 1)

    def prompt_ids(self, text: str, last: Turn | None, opens_window: bool) -> list[int]:
        """The tokens between the last reply and the next. A new window repeats the last turn."""
        if last is None:
            return self.chat.turn(text, None)
        carried = (
            self.chat.turn(last.observation.text, None) + last.reply.ids if opens_window else []
        )
        return carried + self.chat.turn(text, last.reply.ids)


class TextRunner:
    """Runs an episode for a player that reads and writes text. `EpisodeRunner` adds tokens."""

    def __init__(
        self,
        prompts: Prompts,
        rewards: RewardConfig,
        rng: np.random.Generator,
        split: Split,
        level: str | None = None,
        seed: int | None = None,
    ) -> None:
        """It has no environment until it starts. A group's runners share a reset `seed`."""
        self.prompts, self.task, self._rewards = prompts, prompts.task, rewards
        self._first_rng, self._split, self._level, self._seed = rng, split, level, seed
        self.over, self.crashes, self._caused = False, 0, 0
        self.crash: SimulatorCrash | None = None  # what ended the latest attempt
        self._env: Any = None

    def start(self) -> None:
        """Reset the environment. After a crash it replays the episode, unless that caused it."""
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
        self._observe()

    def parse(self, reply: Reply) -> Trace:
        first_turn = not self.episode.turns
        return parse(reply.text, self.prompts.form, self.task.actions, first_turn)

    def scripted_reply(self, text: str) -> Reply:
        return Reply([], [], text)

    def answer(self, reply: Reply) -> None:
        """Read a reply and take its action. A reply with none spends the turn."""
        trace = self.parse(reply)
        if trace.action is not None:
            self.act(trace.action)
        self.record(reply, trace)

    def act(self, action: Action) -> None:
        for step in self.task.actions.steps(action):
            self.frame, reward, terminated, truncated, info = self._env.step(step)
            self.episode.success, self.over = bool(info["success"]), terminated or truncated
            self._own_reward += float(reward)
            if self.over:
                break
        self.truth = self.task.truth(self._env)

    def record(self, reply: Reply, trace: Trace) -> None:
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
        turn = Turn(self.observation, self._ids, reply, trace, *truths, rewards, self.opens_window)
        self.episode.turns.append(turn)
        self.history.append(turn)
        self.episode.last_frame = self.frame
        self.over |= len(self.episode.turns) == self.task.max_turns
        if not self.over:
            self._observe()
        else:
            self.abandon()

    def abandon(self, crash: SimulatorCrash | None = None) -> None:
        """End the episode, and release its environment."""
        self.task.release(self._env)
        self.over, self._env, self.crash = True, None, crash
        if crash:
            self.crashes, self._caused = self.crashes + 1, self._caused + crash.caused

    def solver_action(self, rng: np.random.Generator) -> Action:
        choices: Sequence[Action] = self.task.solver_actions(self._env)
        return choices[int(rng.integers(len(choices)))]

    def random_action(self, rng: np.random.Generator) -> Action:
        return self.task.random_action(self._env, rng)

    def _observe(self) -> None:
        self._before, self._own_reward = self.truth, 0.0
        self.opens_window = len(self.history) == self.prompts.window
        if self.opens_window:
            del self.history[:-1]
        briefing = self.task.briefing(self._env)
        text = self.prompts.turn(len(self.episode.turns), briefing, self.episode.level)
        self.observation = Observation(self.frame, text, briefing, digest_of(self.frame))


class EpisodeRunner(TextRunner):
    def __init__(
        self,
        context: TaskContext,
        rng: np.random.Generator,
        split: Split,
        level: str | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__(context.prompts, context.rewards, rng, split, level, seed)
        self.context = context

    @property
    def prompt(self) -> Prompt:
        """What the model has yet to read: the last token that it sampled, and the new turn."""
        if self.opens_window:
            return Prompt(self._ids, [self.history[-1].observation, self.observation])
        last_token = self.history[-1].reply.ids[-1:] if self.history else []
        return Prompt(last_token + self._ids, [self.observation])

    def scripted_reply(self, text: str) -> Reply:
        return Reply(self.context.chat.reply(text), [], text)

    def uniforms(self, count: int) -> NDArray[np.float64]:
        """The random numbers from which the next reply's tokens are drawn."""
        return self.rng.random(count)

    def _observe(self) -> None:
        super()._observe()
        last = self.history[-1] if self.history else None
        self.episode.prefix_ids = self.context.prefix_ids
        self._ids = self.context.prompt_ids(self.observation.text, last, self.opens_window)
