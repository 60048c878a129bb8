"""Episodes as JSON Lines: all that was seen, written and paid."""

import base64
import io
import json
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from PIL import Image

from rwm_lit.episode import Attribution, Episode, Frame, Turn
from rwm_lit.files import replacing


def write_episodes(
    episodes: Iterable[Episode],
    path: Path,
    actions: Sequence[str],
    source: str,
    iteration: int | None,
) -> None:
    shared = {"source": source, "iteration": iteration, "actions": list(actions)}
    with replacing(path) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json.dumps(shared | _record(episode)) + "\n" for episode in episodes)


def png_url(frame: Frame) -> str:
    return _png_url(frame.shape[1], frame.shape[0], frame.tobytes())


@lru_cache(maxsize=512)  # repeats of a level see the same frames
def _png_url(width: int, height: int, pixels: bytes) -> str:
    Image.frombytes("RGB", (width, height), pixels).save(
        png := io.BytesIO(), "PNG", compress_level=3
    )
    return "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()


def _record(episode: Episode) -> dict[str, Any]:
    assert episode.last_frame is not None
    return {
        "level": episode.level,
        "success": episode.success,
        "shortest_solution": episode.turns[0].before.moves_left,
        "turns": [_turn(turn) for turn in episode.turns],
        "last_frame": png_url(episode.last_frame),
    }


def _turn(turn: Turn) -> dict[str, Any]:
    scored = turn.attribution
    return {
        "reply": turn.reply.text,
        "truncated": turn.reply.truncated,
        **asdict(turn.trace),
        "truth_before": turn.before.description,
        "truth_after": turn.after.description,
        "attribution": asdict(scored) if isinstance(scored, Attribution) else scored,
        "rewards": turn.rewards,
        "frame": png_url(turn.observation.image),
    }
