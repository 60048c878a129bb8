"""Episodes as JSON Lines: all that was seen, written and paid."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from rwm_lit.envs.actions import Actions
from rwm_lit.episode import Attribution, Episode, Picture, Turn
from rwm_lit.utils.files import png_url, replacing

KEPT_EPISODES = 16  # of a rollout, in the run's folder


def write_episodes(
    episodes: Iterable[Episode],
    path: Path,
    actions: Mapping[str, Actions],  # by task
    source: str,
    iteration: int | None,
) -> None:
    shared = {"source": source, "iteration": iteration}
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(shared | _record(e, actions[e.task])) + "\n" for e in episodes)


def _record(episode: Episode, actions: Actions) -> dict[str, Any]:
    return {
        "task": episode.task,
        "actions": list(actions.names),
        "level": episode.level,
        "seed": episode.seed,
        "success": episode.success,
        "shortest_solution": episode.turns[0].before.moves_left,
        "turns": [_turn(turn, actions) for turn in episode.turns],
        **_frames("last_frame", episode.last_images),
    }


def _turn(turn: Turn, actions: Actions) -> dict[str, Any]:
    scored, action = turn.attribution, turn.trace.action
    return {
        "briefing": turn.observation.briefing,
        "reply": turn.reply.text,
        "truncated": turn.reply.truncated,
        **asdict(turn.trace),
        "action": None if action is None else actions.text(action),
        "truth_before": turn.before.description,
        "truth_after": turn.after.description,
        "attribution": asdict(scored) if isinstance(scored, Attribution) else scored,
        "rewards": turn.rewards,
        **_frames("frame", turn.observation.images),
    }


def _frames(key: str, pictures: Sequence[Picture]) -> dict[str, Any]:
    """The first picture stands under `key`, and all of several under its plural too."""
    urls = [png_url(picture.frame) for picture in pictures]
    return {key: urls[0] if urls else None} | ({f"{key}s": urls} if len(urls) > 1 else {})
