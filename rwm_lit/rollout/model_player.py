"""A local model as the player."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial

from rwm_lit.episode import Episode, Reply
from rwm_lit.inference.engine import Conversations, Engine
from rwm_lit.rollout.batching import Rollout
from rwm_lit.rollout.loop import Player, for_each, play
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.utils.timing import Timer

FULL_SIZE_TURNS = 8  # later turns keep their frame only at the size that the model saw


class ModelPlayer(Player[EpisodeRunner]):
    def __init__(
        self,
        engine: Engine,
        temperature: float,
        max_reply_tokens: int,
        full_size: int | None = None,
    ) -> None:
        """Only the first `full_size` episodes keep their frames at full size. None is all."""
        self.engine, self.temperature, self._limit = engine, temperature, max_reply_tokens
        self._full_size, self._images, self._timer = full_size, engine.image_cache(), Timer()
        self._conversations: Conversations | None = None
        self._shrinking: set[EpisodeRunner] = set()

    def roll_out(self, runners: Sequence[EpisodeRunner]) -> Rollout:
        self._shrinking = set(runners) - set(runners[: self._full_size])
        with self.engine.running():  # one autocast region, so that weights are cast only once
            episodes = self.engine.fitting(partial(self._play, runners))
        return Rollout(episodes, self._images, self._timer)

    def _play(self, runners: Sequence[EpisodeRunner]) -> list[Episode]:
        """After a failed attempt, episodes start over and draw the same numbers."""
        self._images = self.engine.image_cache()
        for runner in runners:
            runner.release()
        try:
            return play(runners, self)
        finally:
            self._conversations = None  # which frees the KV cache

    def batches(self, runners: Sequence[EpisodeRunner]) -> Iterator[Sequence[EpisodeRunner]]:
        """As many episodes of one task as the KV cache holds."""
        for task in dict.fromkeys(runner.task for runner in runners):
            own = [runner for runner in runners if runner.task is task]
            longest = own[0].context.longest_sequence
            most = min(self.engine.plan.side_by_side(longest(0)), task.config.instances or len(own))
            yield from self.engine.batches(own, longest(self._limit), most)

    def start(self, runners: Sequence[EpisodeRunner]) -> None:
        self._conversations = None
        with self._timer("environments"):
            super().start(runners)

    def take_turn(self, runners: Sequence[EpisodeRunner]) -> None:
        if self._conversations is None or runners[0].opens_window:  # a batch opens them together
            context, self._runners, self._conversations = runners[0].context, runners, None
            size = len(runners), context.longest_sequence(self._limit)
            self._conversations = self.engine.conversations(
                context.prefix_ids, *size, self._images, self._timer
            )
        rows = {row: runner for row, runner in enumerate(self._runners) if not runner.over}
        self._conversations.read({row: runner.prompt for row, runner in rows.items()})
        replies = {rows[row]: x for row, x in self.sample(self._conversations, rows).items()}
        for runner in runners:
            if runner in self._shrinking or len(runner.episode.turns) >= FULL_SIZE_TURNS:
                for picture in runner.observation.images:
                    picture.shrink(self._images.scaled(picture))
        with self._timer("environments"):
            for_each(runners, lambda runner: runner.answer(replies[runner]))

    def sample(
        self, conversations: Conversations, runners: Mapping[int, EpisodeRunner]
    ) -> dict[int, Reply]:
        """A reply for each of these conversations."""
        return conversations.generate(
            list(runners), lambda row: runners[row].uniforms(self._limit), self.temperature
        )
