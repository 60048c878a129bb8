"""Policies that are not a local model: scripted ones, and a model behind an endpoint."""

from collections.abc import Sequence

from rwm_lit.endpoint import Endpoint, Messages
from rwm_lit.episode import Observation, Reply
from rwm_lit.errors import UserError
from rwm_lit.models.family import scaled
from rwm_lit.records import png_url
from rwm_lit.rollout.game import TextGame
from rwm_lit.rollout.tries import advance, play_out, started, tries, unfinished

SCRIPTED = "random", "solver"
ATTEMPTS = 2  # at a turn's calls, each with the client's own retries
GAMES_AT_ONCE = 128  # each may hold a simulator


def play_scripted(policy: str, games: Sequence[TextGame]) -> None:
    def turn(game: TextGame) -> None:
        action = game.solver_action() if policy == "solver" else game.random_action()
        text = game.prompts.form.render({"answer": game.task.actions.text(action)})
        game.answer(Reply([], [], text))

    play_out(games, turn)


def play_remote(
    endpoint: Endpoint,
    games: Sequence[TextGame],
    temperature: float,
    max_reply_tokens: int,
    image_size: int | None,
) -> None:
    """A call that keeps failing ends the evaluation, since a lost turn would count as a failure."""
    options = {"temperature": temperature, "top_p": 1, "max_tokens": max_reply_tokens}

    def play_turn(waiting: Sequence[TextGame]) -> None:
        for _ in range(ATTEMPTS):
            answers = endpoint.complete([_chat(game, image_size) for game in waiting], **options)
            replies = {
                game: Reply([], [], answer.text, answer.truncated)
                for game, answer in zip(waiting, answers, strict=True)
                if answer
            }
            advance(list(replies), TextGame.answer, list(replies.values()))
            waiting = [game for game in waiting if game not in replies]
        if waiting:
            raise UserError(
                f"{len(waiting)} calls to {endpoint.config.model} kept failing "
                f"({endpoint.last_failure.strip()}), so there is no result"
            )

    size = max(GAMES_AT_ONCE, endpoint.config.concurrency)
    for pending in tries(games):
        for start in range(0, len(pending), size):
            wave = started(pending[start : start + size])
            while playing := unfinished(wave):
                play_turn(playing)


def _chat(game: TextGame, image_size: int | None) -> Messages:
    def shown(observation: Observation) -> Messages:
        frame = scaled(observation.image, image_size) if image_size else observation.image
        image = {"type": "image_url", "image_url": {"url": png_url(frame)}}
        return [{"role": "user", "content": [image, {"type": "text", "text": observation.text}]}]

    messages: Messages = [{"role": "system", "content": game.prompts.opening}]
    for turn in game.history:
        messages += [*shown(turn.observation), {"role": "assistant", "content": turn.reply.text}]
    return messages + shown(game.observation)
