"""Numbers that describe a set of episodes, in training, validation and evaluation alike."""

from collections.abc import Sequence
from statistics import fmean

from rwm_lit.envs.task import Task
from rwm_lit.episode import Episode, Turn
from rwm_lit.rewards.judge import judge_turn, summarize


def is_valid(turn: Turn) -> bool:
    return turn.trace.action is not None


def is_effective(turn: Turn) -> bool:
    return turn.after.state != turn.before.state


def makes_progress(turn: Turn) -> bool:
    before, after = turn.before.moves_left, turn.after.moves_left
    return before is not None and after is not None and after < before


ACTION_TESTS = {"valid": is_valid, "effective": is_effective, "progress": makes_progress}


def episode_metrics(episodes: Sequence[Episode]) -> dict[str, float]:
    turns = [turn for episode in episodes for turn in episode.turns]
    metrics = {
        "success": fmean(episode.success for episode in episodes),
        "turns": len(turns) / len(episodes),
        "reply_tokens": fmean(len(turn.reply.ids) for turn in turns),
        "format_rate": fmean(turn.trace.well_formed for turn in turns),
        "truncation_rate": fmean(turn.reply.truncated for turn in turns),
    }
    extra = [
        len(episode.turns) - shortest
        for episode in episodes
        if episode.success and (shortest := episode.turns[0].before.moves_left)
    ]
    return metrics | ({"extra_turns": fmean(extra)} if extra else {})


def belief_metrics(episodes: Sequence[Episode], task: Task) -> dict[str, float]:
    """Always by the built-in judge, so that runs with different judges can be compared."""
    turns = (turn for episode in episodes for turn in episode.turns)
    return summarize([judge_turn(turn, task.kinds) for turn in turns]) if task.kinds else {}
