"""What the warm start teaches. No solver has a part in it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from rwm_lit.episode import Episode, Reply, Rollout, Turn
from rwm_lit.rewards.questions import Transition
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.batching import Row
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game
from rwm_lit.rollout.tries import play_out
from rwm_lit.stopwatch import Stopwatch
from rwm_lit.trace.scripted import true_reply


def random_play(games: Sequence[Game], single_turn: bool) -> list[Episode]:
    """Random actions, each with a reply that is true in every word."""

    def turn(game: Game) -> None:
        before, action = game.truth, game.random_action()
        last_action = game.history[-1].trace.action if game.history else None
        game.act(action)
        text = true_reply(game.prompts, before, action, game.truth, last_action)
        reply = Reply(game.rules.chat.reply(text), [], text)
        game.record(reply, game.parse(reply), picture=0)
        if single_turn and not game.over:
            game.abandon()

    play_out(games, turn)
    return [game.episode for game in games]


def pictured(episodes: Sequence[Episode], gallery: Gallery) -> Rollout:
    def with_picture(turn: Turn) -> Turn:
        return replace(turn, picture=gallery.add(turn.observation.image, turn.observation.digest))

    shown = [replace(e, turns=list(map(with_picture, e.turns))) for e in episodes]
    return Rollout(shown, gallery.pictures(), Stopwatch())


def attribution_row(
    scorer: Scorer, episode: Episode, gallery: Gallery, rng: np.random.Generator, any_turn: bool
) -> Row:
    """The scorer's question on two true descriptions, answered with the action between them."""
    questions, turns = scorer.questions, episode.turns[:1]
    if any_turn or questions.config.history != "agnostic":  # it meets histories of every length
        turns = episode.turns[: rng.integers(len(episode.turns)) + 1]
    before, after, action = turns[-1].before, turns[-1].after, turns[-1].trace.action
    assert action is not None
    transition = Transition(before.description, after.description)
    row = questions.row(questions.with_history(transition, turns, rng), gallery)
    return row.append([], scorer.answer(action))
