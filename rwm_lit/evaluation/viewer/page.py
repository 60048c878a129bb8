"""From episode files to the page."""

import json
from collections.abc import Iterator
from importlib.resources import files
from pathlib import Path
from typing import Any

from rwm_lit.errors import UserError


def episode_files(source: Path) -> list[Path]:
    """The episode files of a run folder or of a result, or the file itself."""
    if source.is_dir():
        found = sorted([*source.glob("*.jsonl"), *source.glob("*/*.jsonl")])
    else:
        found = [source.with_suffix(".episodes.jsonl") if source.suffix == ".json" else source]
    if not found or not found[0].is_file():
        raise UserError(f"there are no episodes at {found[0] if found else source}")
    return found


def render(title: str, paths: list[Path]) -> tuple[str, int]:
    """The page, and how many episodes it holds. Each distinct frame is stored once."""
    frames: dict[str, int] = {}
    episodes = [episode for path in paths for episode in _episodes(path, frames)]
    data = json.dumps({"title": title, "frames": list(frames), "episodes": episodes})
    template = files("rwm_lit.evaluation.viewer").joinpath("page.html").read_text(encoding="utf-8")
    # With no "<" left in the data, no text can close its element.
    return template.replace("DATA", data.replace("<", "\\u003c"), 1), len(episodes)


def _episodes(path: Path, frames: dict[str, int]) -> Iterator[dict[str, Any]]:
    with path.open("rb") as lines:
        for number, line in enumerate(lines, 1):
            if not line.strip():
                continue
            try:
                episode = json.loads(line, parse_constant=lambda _: None)  # browsers refuse NaN
                for owner, key in [
                    (episode, "last_frame"),
                    *((t, "frame") for t in episode["turns"]),
                ]:
                    urls = filter(None, owner.pop(f"{key}s", None) or [owner[key]])
                    owner[key] = [frames.setdefault(url, len(frames)) for url in urls]
            except (ValueError, LookupError, TypeError, AttributeError) as error:
                raise UserError(f"{path}, line {number}: not an rwm_lit episode") from error
            yield episode
