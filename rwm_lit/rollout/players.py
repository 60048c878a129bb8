"""Players that are no local model: scripted policies, and a model behind an endpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from rwm_lit.episode import Action, Observation, Reply
from rwm_lit.errors import UserError
from rwm_lit.inference.endpoint import Endpoint, Messages
from rwm_lit.models.family import fitted, scaled
from rwm_lit.rollout.loop import Player, for_each
from rwm_lit.rollout.runner import TextRunner
from rwm_lit.utils.files import png_url

SCRIPTED = {"random": TextRunner.random_action, "solver": TextRunner.solver_action}
ATTEMPTS = 2  # at a turn's calls, each with the client's own retries


@dataclass
class ScriptedPlayer(Player[TextRunner]):
    """Answers with random actions or the solver's, drawn from `rng` or the episode's stream."""

    policy: str
    rng: np.random.Generator | None = None

    def __post_init__(self) -> None:
        self.batch_size = 1 if self.rng else 0  # a shared generator needs a fixed order

    def take_turn(self, runners: Sequence[TextRunner]) -> None:
        for_each(runners, lambda r: self.move(r, SCRIPTED[self.policy](r, self.rng or r.rng)))

    def move(self, runner: TextRunner, action: Action) -> None:
        runner.answer(Reply([], [], f"<answer>{runner.task.actions.text(action)}</answer>"))


@dataclass
class Demonstrator(ScriptedPlayer):
    """Takes random actions, and writes replies whose beliefs and predictions are true."""

    policy: str = "random"
    single_turn: bool = False

    def move(self, runner: TextRunner, action: Action, text: str | None = None) -> None:
        before, last = runner.truth, runner.history[-1].trace.action if runner.history else None
        runner.act(action)
        reply = runner.scripted_reply(
            text or runner.prompts.true_reply(before, action, runner.truth, last)
        )
        runner.record(reply, runner.parse(reply))
        if self.single_turn and not runner.over:
            runner.abandon()


@dataclass
class RemotePlayer(Player[TextRunner]):
    """A call that keeps failing is an error, since a lost turn would count against the model."""

    endpoint: Endpoint
    temperature: float
    max_reply_tokens: int
    image_size: int | None
    batch_size: int

    def take_turn(self, runners: Sequence[TextRunner]) -> None:
        sampling = self.temperature, self.max_reply_tokens
        replies: dict[TextRunner, Reply | None] = dict.fromkeys(runners)
        for _ in range(ATTEMPTS):
            waiting = [runner for runner in runners if not replies[runner]]
            answers = self.endpoint.complete(list(map(self._messages, waiting)), *sampling)
            replies.update(zip(waiting, answers, strict=True))
        if failed := sum(reply is None for reply in replies.values()):
            raise UserError(
                f"{failed} calls to {self.endpoint.config.model} kept failing "
                f"({self.endpoint.last_failure}), so there is no result"
            )
        for_each(runners, lambda runner: runner.answer(cast(Reply, replies[runner])))

    def _messages(self, runner: TextRunner) -> Messages:
        def user(observation: Observation) -> dict[str, Any]:
            parts: Messages = []
            for picture in observation.images:
                size = fitted(picture.shape, self.image_size) if self.image_size else picture.shape
                url = png_url(scaled(picture.frame, size))
                parts.append({"type": "image_url", "image_url": {"url": url}})
            return {"role": "user", "content": [*parts, {"type": "text", "text": observation.text}]}

        messages: Messages = [{"role": "system", "content": runner.prompts.system}]
        for turn in runner.history:
            messages += [user(turn.observation), {"role": "assistant", "content": turn.reply.text}]
        return [*messages, user(runner.observation)]
