"""The warm start's data: random play with true replies. No solver chooses an action."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rwm_lit.config import ScorerConfig, WarmStartConfig
from rwm_lit.episode import Episode
from rwm_lit.models.family import Family
from rwm_lit.rewards.scr.scorer import Scorer
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import Demonstrator
from rwm_lit.rollout.runner import EpisodeRunner, TaskContext
from rwm_lit.trace.formats import FORMATS
from rwm_lit.utils.seeding import Stream, generator

# At this dropout, the examples hold masked and whole histories alike.
ABLATED_SCORERS = ScorerConfig(source="generated"), ScorerConfig(history="dropout", dropout=0.5)


class RandomPlayDataset:
    """Plays new episodes for each step. With `distinct_episodes`, it reuses the first ones."""

    def __init__(
        self, contexts: Sequence[TaskContext], config: WarmStartConfig, seed: int, family: Family
    ) -> None:
        self._contexts, self._config, self._seed, self._family = contexts, config, seed, family
        self._rounds = math.ceil((config.distinct_episodes or 0) / config.episodes)
        self._kept: dict[tuple[int, int], Episode] = {}  # by step, and place in the batch

    def __call__(
        self, step: int, single_turn: bool
    ) -> tuple[list[list[Episode]], np.random.Generator]:
        """A step's episodes for each context, and a generator for its other choices."""
        episodes, rng = self._reused(step) if self._rounds else self._fresh(step, single_turn)
        count = len(self._contexts)
        return [episodes[i::count] for i in range(min(count, len(episodes)))], rng

    def _fresh(self, step: int, single_turn: bool) -> tuple[list[Episode], np.random.Generator]:
        runners = [self._runner(step, place) for place in range(self._config.episodes)]
        return play(runners, Demonstrator(single_turn=single_turn)), runners[0].rng

    def _reused(self, step: int) -> tuple[list[Episode], np.random.Generator]:
        size = self._config.episodes
        rng = generator(self._seed, Stream.WARM_START, step, size)
        steps = [step] * size if step < self._rounds else rng.integers(self._rounds, size=size)
        keys = [(int(earlier), place) for place, earlier in enumerate(steps)]
        missing = [key for key in keys if key not in self._kept]
        played = play([self._runner(*key) for key in missing], Demonstrator())
        self._kept.update(zip(missing, map(self._shrunk, played), strict=True))
        return [self._kept[key] for key in keys], rng

    def _runner(self, step: int, place: int) -> EpisodeRunner:
        context = self._contexts[place % len(self._contexts)]
        return EpisodeRunner(
            context, generator(self._seed, Stream.WARM_START, step, place), "train"
        )

    def _shrunk(self, episode: Episode) -> Episode:
        for turn in episode.turns:
            if self._family.image_size < len(frame := turn.observation.image):
                turn.observation = replace(turn.observation, image=self._family.scaled(frame))
        return replace(episode, last_frame=None)


@dataclass(frozen=True)
class Mixture:
    """A step's episodes are shared evenly among the contexts: each task, in each format."""

    contexts: list[TaskContext]
    scorers: dict[str, list[Scorer]]  # by task; those after the first take turns, one a step

    @classmethod
    def of_run(cls, by_task: Mapping[str, TaskContext], scorer: ScorerConfig) -> "Mixture":
        return cls([*by_task.values()], {k: [Scorer(r, scorer)] for k, r in by_task.items()})

    @classmethod
    def of_all_methods(cls, by_task: Mapping[str, TaskContext]) -> "Mixture":
        """A mixture of every trace format and scorer prompt, whichever method the run has."""
        contexts = [
            replace(context, prompts=replace(context.prompts, form=form))
            for form in reversed(list(FORMATS.values()))  # the richest first
            for context in by_task.values()
        ]
        scorers = {
            name: [
                Scorer(context, config)
                for config in (ScorerConfig(), *ABLATED_SCORERS)
                if config.source == "logits" or context.prompts.task.actions.per_turn == 1
            ]
            for name, context in zip(by_task, contexts, strict=False)
        }
        return cls(contexts, scorers)

    def scorers_at(self, step: int, task: str) -> list[Scorer]:
        usual, *rarer = self.scorers[task]
        return [usual, *([rarer[step % len(rarer)]] if rarer else [])]
