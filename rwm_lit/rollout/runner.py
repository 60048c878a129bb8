"""Episode runners: each steps one environment and records its episode."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from operator import eq
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rwm_lit.config import RewardConfig
from rwm_lit.envs.task import Split
from rwm_lit.episode import Action, Episode, Frame, Observation, Picture, Prompt, Reply, Trace, Turn
from rwm_lit.errors import SimulatorCrash
from rwm_lit.models.chat import Chat
from rwm_lit.trace.parser import parse
from rwm_lit.trace.prompts import Prompts
from rwm_lit.utils.seeding import level_seed

RAW_TURNS = 4  # later turns keep their frames compressed


@dataclass(frozen=True)
class TaskContext:
    """What all of a run's episodes of one task have in common."""

    prompts: Prompts
    chat: Chat
    rewards: RewardConfig
    largest: Observation  # about the largest one that a turn has, to estimate prompt lengths

    @cached_property
    def prefix_ids(self) -> list[int]:
        """The tokens that all episodes start with."""
        pictured, plain = self._prefixes[True], self._prefixes[False]
        return (
            pictured
            if self.prompts.task.always_pictured
            else [
                a for a, _ in takewhile(lambda pair: eq(*pair), zip(pictured, plain, strict=False))
            ]
        )

    @cached_property
    def turn_prompt_length(self) -> int:
        texts = (self.prompts.turn(index, self.largest.briefing) for index in (0, 1))
        return max(
            len(self.chat.turn(text, [self.chat.end_id], self.largest.images)) for text in texts
        )

    def longest_sequence(self, max_reply_tokens: int) -> int:
        """The tokens in the context if every reply reaches this limit."""
        turns = min(filter(None, [self.prompts.task.max_turns, self.prompts.window]))
        return len(self.prefix_ids) + turns * (self.turn_prompt_length + max_reply_tokens + 1)

    def prompt_ids(
        self, observation: Observation, last: Turn | None, opens_window: bool
    ) -> list[int]:
        """The tokens between the last reply and the next. A new window repeats the last turn."""
        if last is None:
            rest = self._prefixes[bool(observation.images)][len(self.prefix_ids) :]
            return rest + self.chat.turn(
                observation.text, None, observation.images, self.prompts.system
            )
        carried = (
            self.prompt_ids(last.observation, None, False) + last.reply.ids if opens_window else []
        )
        return carried + self.chat.turn(observation.text, last.reply.ids, observation.images)

    @cached_property
    def _prefixes(self) -> dict[bool, list[int]]:
        return {image: self.chat.prefix(self.prompts.system, image) for image in (False, True)}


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
        self.frames = self.task.frames(
            self._env.reset(seed=seed, options={"level": self._level})[0]
        )
        self.episode = Episode(
            self.task.name, level=self._env.level, seed=seed, crashes=self.crashes
        )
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
            observed, reward, terminated, truncated, info = self._env.step(step)
            self.frames = self.task.frames(observed)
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
        if weight := self.task.reward_weight if pay.environment is None else pay.environment:
            rewards["environment"] = weight * self._own_reward
        truths = self._before, self.truth
        turn = Turn(self.observation, self._ids, reply, trace, *truths, rewards, self.opens_window)
        self.episode.turns.append(turn)
        self.history.append(turn)
        if len(self.episode.turns) > RAW_TURNS:
            for picture in turn.observation.images:
                picture.compress()
        self.over |= len(self.episode.turns) == self.task.max_turns
        if not self.over:
            self._observe()
        else:
            self.abandon()

    def abandon(self, crash: SimulatorCrash | None = None) -> None:
        """End the episode, and release its environment."""
        self.release()
        if not crash:
            self.episode.last_images = tuple(map(Picture, self.frames))
        self.over, self.crash = True, crash
        if crash:
            self.crashes, self._caused = self.crashes + 1, self._caused + crash.caused

    def release(self) -> None:
        if self._env is not None:
            self.task.release(self._env)
        self._env = None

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
        self.show(self.frames, self.task.briefing(self._env))

    def show(self, frames: Sequence[Frame], briefing: str) -> None:
        """Make these this turn's observation."""
        images, turns = tuple(Picture(x, self.task.cell_pixels) for x in frames), self.episode.turns
        start = turns[0].observation if turns else Observation(images, "", briefing)
        text = self.prompts.turn(len(turns), briefing, repr(start.key))
        self.observation = Observation(images, text, briefing)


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
            return Prompt(self._ids, self.history[-1].observation.images + self.observation.images)
        last_token = self.history[-1].reply.ids[-1:] if self.history else []
        return Prompt(last_token + self._ids, self.observation.images)

    def scripted_reply(self, text: str) -> Reply:
        return Reply(self.context.chat.reply(text), [], text)

    def uniforms(self, count: int) -> NDArray[np.float64]:
        """The random numbers from which the next reply's tokens are drawn."""
        return self.rng.random(count)

    def show(self, frames: Sequence[Frame], briefing: str) -> None:
        super().show(frames, briefing)
        last = self.history[-1] if self.history else None
        self.episode.prefix_ids = self.context.prefix_ids
        self._ids = self.context.prompt_ids(self.observation, last, self.opens_window)
