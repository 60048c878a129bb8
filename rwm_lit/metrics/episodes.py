"""Success, format and action metrics for a set of episodes."""

import math
from collections.abc import Sequence
from statistics import fmean

from rwm_lit.envs.task import Task
from rwm_lit.episode import Episode, Turn, turns_of


def action_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    turns = turns_of(episodes)
    metrics = {
        "valid": fmean(turn.trace.action is not None for turn in turns),
        "effective": fmean(turn.after.state != turn.before.state for turn in turns),
    }
    solved = [turn for turn in turns if turn.before.known and turn.after.known]
    return metrics | ({"progress": fmean(map(_makes_progress, solved))} if solved else {})


def episode_metrics(episodes: Sequence[Episode], task: Task) -> dict[str, float]:
    turns = turns_of(episodes)
    metrics = {
        "success": fmean(episode.success for episode in episodes),
        "turns": len(turns) / len(episodes),
        "reply_tokens": fmean(len(turn.reply.ids) for turn in turns),
        "format_rate": fmean(turn.trace.well_formed for turn in turns),
        "truncation_rate": fmean(turn.reply.truncated for turn in turns),
    }
    if task.threads:
        metrics["crashes"] = fmean(episode.crashes for episode in episodes)
    extra = [
        len(episode.turns) - math.ceil(shortest / task.actions.per_turn)
        for episode in episodes
        if episode.success and (shortest := episode.turns[0].before.moves_left)
    ]
    return metrics | ({"extra_turns": fmean(extra)} if extra else {})


def success_by_length(episodes: Sequence[Episode]) -> dict[str, float]:
    """By the moves of the level's shortest solution."""
    outcomes: dict[int, list[bool]] = {}
    for episode in episodes:
        if shortest := episode.turns[0].before.moves_left:
            outcomes.setdefault(shortest, []).append(episode.success)
    return {f"success_at_length_{n}": fmean(outcomes[n]) for n in sorted(outcomes)}


def _makes_progress(turn: Turn) -> bool:
    before, after = turn.before.moves_left, turn.after.moves_left
    return before is not None and after is not None and after < before
