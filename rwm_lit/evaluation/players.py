"""Policies that are not a local model: scripted ones, and a model behind an endpoint."""

from collections.abc import Sequence

from rwm_lit.endpoint import Endpoint, Messages
from rwm_lit.episode import Observation, Reply
from rwm_lit.errors import UserError
from rwm_lit.models.family import scaled
from rwm_lit.records import png_url
from rwm_lit.rollout.game import TextGame

SCRIPTED = "random", "solver"
ATTEMPTS = 2  # at a turn's calls, each with the client's own retries


def play_scripted(policy: str, games: Sequence[TextGame]) -> None:
    for game in games:
        while not game.over:
            names = game.prompts.task.action_names
            choices = game.solver_actions() if policy == "solver" else range(len(names))
            text = game.prompts.form.render({"answer": names[game.rng.choice(choices)]})
            game.answer(Reply([], [], text))


def play_remote(
    endpoint: Endpoint,
    games: Sequence[TextGame],
    temperature: float,
    max_reply_tokens: int,
    image_size: int | None,
) -> None:
    """A call that keeps failing ends the evaluation, since a lost turn would count as a failure."""
    options = {"temperature": temperature, "top_p": 1, "max_tokens": max_reply_tokens}
    while waiting := [game for game in games if not game.over]:
        for _ in range(ATTEMPTS):
            chats = [_chat(game, image_size) for game in waiting]
            answers = list(zip(waiting, endpoint.complete(chats, **options), strict=True))
            for game, reply in answers:
                if reply:
                    game.answer(Reply([], [], reply.text, reply.truncated))
            waiting = [game for game, reply in answers if not reply]
        if waiting:
            raise UserError(
                f"{len(waiting)} calls to {endpoint.config.model} kept failing "
                f"({endpoint.last_failure.strip()}), so there is no result"
            )


def _chat(game: TextGame, image_size: int | None) -> Messages:
    def shown(observation: Observation) -> Messages:
        frame = scaled(observation.image, image_size) if image_size else observation.image
        image = {"type": "image_url", "image_url": {"url": png_url(frame)}}
        return [{"role": "user", "content": [image, {"type": "text", "text": observation.text}]}]

    messages: Messages = [{"role": "system", "content": game.prompts.opening}]
    for turn in game.episode.turns:
        messages += [*shown(turn.observation), {"role": "assistant", "content": turn.reply.text}]
    return messages + shown(game.observation)
