"""What the warm start teaches. No solver has a part in it."""

from collections.abc import Sequence

import numpy as np

from rwm_lit.episode import Episode, Reply, Rollout
from rwm_lit.rewards.scorer import Scorer
from rwm_lit.rollout.batching import Row
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game, Rules
from rwm_lit.stopwatch import Stopwatch
from rwm_lit.trace.scripted import true_reply


def random_play(
    rules: Rules, games: Sequence[Game], gallery: Gallery, single_turn: bool
) -> Rollout:
    """Uniformly random actions, each with a reply that is true in every word."""
    prompts, chat, names = rules.prompts, rules.chat, rules.prompts.task.action_names
    for game in games:
        last_action = None
        while not game.over:
            picture, before = gallery.add(game.frame), game.truth
            action = int(game.rng.integers(len(names)))
            game.act(action)
            text = true_reply(prompts, before, action, game.truth, last_action)
            reply = Reply(chat.reply(text), [], text)
            game.record(reply, game.parse(reply), picture)
            last_action = action
            if single_turn and not game.over:
                game.abandon()
    episodes = [game.episode for game in games]
    return Rollout(chat.opening(prompts.opening), episodes, gallery.pictures(), Stopwatch())


def attribution_rows(
    scorer: Scorer, episodes: Sequence[Episode], gallery: Gallery, rng: np.random.Generator
) -> list[Row]:
    """The scorer's question on two true descriptions, answered with the action between them."""
    questions, rows = scorer.questions, []
    for episode in episodes:
        turns = episode.turns[:1]
        if questions.config.history != "agnostic":  # it meets histories of every length
            turns = episode.turns[: rng.integers(len(episode.turns)) + 1]
        before, after, action = turns[-1].before, turns[-1].after, turns[-1].trace.action
        assert action is not None
        transition = questions.transition(before.description, after.description, turns, rng)
        rows.append(questions.row(transition, gallery).append([], scorer.answer(action)))
    return rows
