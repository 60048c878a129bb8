"""Sample episodes, for TensorBoard and the run's folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from rwm_lit.episode import Episode, Frame

FRAME_PIXELS, GAP = 192, 8


def write_samples(episodes: Sequence[Episode], iteration: int, board: Any, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    for number, episode in enumerate(episodes):
        frames, text = filmstrip(episode), transcript(episode)
        board.add_image(f"episode/{number}", frames, iteration, dataformats="HWC")
        board.add_text(f"episode/{number}", text, iteration)
        Image.fromarray(frames).save(folder / f"{iteration:05}-{number}.png")
        (folder / f"{iteration:05}-{number}.md").write_text(text, encoding="utf-8")


def filmstrip(episode: Episode) -> Frame:
    """The frame of each turn, and then the one that the episode ended on."""
    assert episode.last_frame is not None
    frames = [turn.observation.image for turn in episode.turns] + [episode.last_frame]
    size = FRAME_PIXELS, FRAME_PIXELS
    scaled = [np.asarray(Image.fromarray(f).resize(size, Image.Resampling.NEAREST)) for f in frames]
    return np.hstack([np.pad(f, ((0, 0), (0, GAP), (0, 0)), constant_values=255) for f in scaled])


def transcript(episode: Episode) -> str:
    """Markdown in which the model's text stands in code blocks, and so stays text."""
    blocks = ["**Success**" if episode.success else "**Failure**"]
    for number, turn in enumerate(episode.turns, 1):
        reply = turn.reply.text.replace("><", ">\n<").splitlines() or ["(nothing)"]
        blocks.append(
            f"Turn {number}. The truth, which the agent is not told: {turn.before.description}."
        )
        blocks.append("\n".join(f"    {line}" for line in reply))
    return "\n\n".join(blocks) + "\n"
