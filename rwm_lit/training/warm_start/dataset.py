"""The warm start's data: random play with true replies. Or else the user's demonstrations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rwm_lit.config import ScorerConfig, WarmStartConfig
from rwm_lit.episode import Episode
from rwm_lit.models.family import Family
from rwm_lit.rewards.scr.scorer import Scorer
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.runner import EpisodeRunner, TaskContext, TextRunner
from rwm_lit.trace.formats import all_formats
from rwm_lit.training.warm_start.demonstrations import Demonstration, Replayer
from rwm_lit.utils.seeding import Stream, generator

# At this dropout, the examples hold masked and whole histories alike.
ABLATED_SCORERS = ScorerConfig(source="generated"), ScorerConfig(history="dropout", dropout=0.5)


class RandomPlayDataset:
    """Plays new episodes for each step. With `distinct_episodes`, it reuses the first ones."""

    def __init__(
        self,
        contexts: Sequence[TaskContext],
        config: WarmStartConfig,
        seed: int,
        family: Family,
        demonstrations: Sequence[Demonstration] = (),
    ) -> None:
        self._contexts, self._config, self._seed, self._family = contexts, config, seed, family
        self._demonstrations = {
            context.prompts.task: [
                d for d in demonstrations if d.level.task == context.prompts.task.name
            ]
            for context in contexts
        }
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
        return self._play([(step, place) for place in range(self._config.episodes)], single_turn)

    def _reused(self, step: int) -> tuple[list[Episode], np.random.Generator]:
        size = self._config.episodes
        rng = generator(self._seed, Stream.WARM_START, step, size)
        steps = [step] * size if step < self._rounds else rng.integers(self._rounds, size=size)
        keys = [(int(earlier), place) for place, earlier in enumerate(steps)]
        missing = [key for key in keys if key not in self._kept]
        played = self._play(missing, single_turn=False)[0] if missing else []
        self._kept.update(zip(missing, map(self._shrunk, played), strict=True))
        return [self._kept[key] for key in keys], rng

    def _play(
        self, keys: Sequence[tuple[int, int]], single_turn: bool
    ) -> tuple[list[Episode], np.random.Generator]:
        """The episodes at these steps and places, and the first one's generator."""
        scripts: dict[TextRunner, Demonstration | None] = {}
        for step, place in keys:
            context = self._contexts[place % len(self._contexts)]
            rng, own = (
                generator(self._seed, Stream.WARM_START, step, place),
                self._demonstrations[context.prompts.task],
            )
            script = own[rng.integers(len(own))] if own else None
            start = (script.level.text, script.seed) if script else ()
            scripts[EpisodeRunner(context, rng, "train", *start)] = script
        runners = list(scripts)
        whole = self._config.whole_episodes if single_turn else len(runners)
        episodes = play(runners[:whole], Replayer(scripts=scripts))
        episodes += play(runners[whole:], Replayer(single_turn=True, scripts=scripts))
        return episodes, runners[0].rng

    def _shrunk(self, episode: Episode) -> Episode:
        for turn in episode.turns:
            for picture in turn.observation.images:
                picture.shrink(self._family.scaled(picture))
        return replace(episode, last_images=())


@dataclass(frozen=True)
class Mixture:
    """A step's episodes are shared evenly among the contexts: each task, in each format."""

    contexts: list[TaskContext]
    scorers: dict[str, list[Scorer]]  # by task; those after the first take turns, one a step

    @classmethod
    def of_run(cls, by_task: Mapping[str, TaskContext], scorer: ScorerConfig) -> Mixture:
        return cls([*by_task.values()], {k: [Scorer(r, scorer)] for k, r in by_task.items()})

    @classmethod
    def of_all_methods(cls, by_task: Mapping[str, TaskContext]) -> Mixture:
        """A mixture of every trace format and scorer prompt, whichever method the run has."""
        contexts = [
            replace(context, prompts=replace(context.prompts, form=form))
            for form in all_formats(next(iter(by_task.values())).prompts.form)[
                ::-1
            ]  # the richest first
            for context in by_task.values()
        ]
        scorers = {
            name: [
                Scorer(context, config)
                for config in (ScorerConfig(), *ABLATED_SCORERS)
                if config.source == "logits" or context.prompts.task.actions.writes_scores
            ]
            for name, context in zip(by_task, contexts, strict=False)
        }
        return cls(contexts, scorers)

    def scorers_at(self, step: int, task: str) -> list[Scorer]:
        usual, *rarer = self.scorers[task]
        return [usual, *([rarer[step % len(rarer)]] if rarer else [])]
