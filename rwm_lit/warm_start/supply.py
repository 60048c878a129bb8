"""Where each step's episodes come from."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rwm_lit.config import WarmStartConfig
from rwm_lit.episode import Episode
from rwm_lit.models.family import Family
from rwm_lit.rollout.game import Game, Rules
from rwm_lit.seeding import Stream, generator
from rwm_lit.warm_start.lessons import random_play


class Supply:
    """New random play, or with `distinct_episodes` that of the first steps over again."""

    def __init__(
        self, subjects: Sequence[Rules], config: WarmStartConfig, seed: int, family: Family
    ) -> None:
        self._subjects, self._config, self._seed, self._family = subjects, config, seed, family
        self._rounds = math.ceil((config.distinct_episodes or 0) / config.episodes)
        self._kept: dict[tuple[int, int], Episode] = {}  # by step, and place in the batch

    def __call__(
        self, step: int, single_turn: bool
    ) -> tuple[list[list[Episode]], np.random.Generator]:
        """The episodes by subject, and a stream for the step's other choices."""
        episodes, rng = self._reused(step) if self._rounds else self._fresh(step, single_turn)
        count = len(self._subjects)
        return [episodes[i::count] for i in range(min(count, len(episodes)))], rng

    def _fresh(self, step: int, single_turn: bool) -> tuple[list[Episode], np.random.Generator]:
        games = [self._game(step, place) for place in range(self._config.episodes)]
        return random_play(games, single_turn), games[0].rng

    def _reused(self, step: int) -> tuple[list[Episode], np.random.Generator]:
        size = self._config.episodes
        rng = generator(self._seed, Stream.WARM_START, step, size)
        steps = [step] * size if step < self._rounds else rng.integers(self._rounds, size=size)
        keys = [(int(earlier), place) for place, earlier in enumerate(steps)]
        missing = [key for key in keys if key not in self._kept]
        played = random_play([self._game(*key) for key in missing], single_turn=False)
        self._kept.update(zip(missing, map(self._shrunk, played), strict=True))
        return [self._kept[key] for key in keys], rng

    def _game(self, step: int, place: int) -> Game:
        rules = self._subjects[place % len(self._subjects)]
        return Game(rules, generator(self._seed, Stream.WARM_START, step, place), "train")

    def _shrunk(self, episode: Episode) -> Episode:
        for turn in episode.turns:
            if self._family.image_size < len(frame := turn.observation.image):
                turn.observation = replace(turn.observation, image=self._family.scaled(frame))
        return replace(episode, last_frame=None)
