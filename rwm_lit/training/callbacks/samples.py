"""Sample episodes, for TensorBoard and the run's folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from lightning import Trainer
from PIL import Image

from rwm_lit.episode import Episode, Frame
from rwm_lit.rollout.batching import Rollout
from rwm_lit.runs.records import KEPT_EPISODES, write_episodes
from rwm_lit.training.callbacks.base import RolloutCallback, agent_of, data_of, is_due
from rwm_lit.training.module import Agent

FRAME_PIXELS, GAP = 192, 8
SHOWN = 4  # episodes in TensorBoard


class TrainingSamples(RolloutCallback):
    """Saves some training episodes of the first iteration, and of each one that is validated."""

    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        if agent.iteration == 1 or is_due(agent.trainer, agent.trainer.check_val_every_n_epoch):
            keep_samples(agent.trainer, rollout.episodes, "train")


def keep_samples(trainer: Trainer, episodes: Sequence[Episode], source: str) -> None:
    if trainer.is_global_zero:
        agent = agent_of(trainer)
        path = Path(trainer.default_root_dir, "episodes", f"{agent.iteration:05}-{source}.jsonl")
        actions = data_of(trainer).mix.actions
        write_episodes(episodes[:KEPT_EPISODES], path, actions, source, agent.iteration)


def show_samples(trainer: Trainer, episodes: Sequence[Episode]) -> None:
    board, iteration = agent_of(trainer).tensorboard, agent_of(trainer).iteration
    for number, episode in enumerate(episodes[:SHOWN]):
        if (strip := filmstrip(episode)) is not None:
            board.add_image(f"episode/{number}", strip, iteration, dataformats="HWC")
        board.add_text(f"episode/{number}", transcript(episode), iteration)


def filmstrip(episode: Episode) -> Frame | None:
    """The pictures of each turn, and then those that the episode ended on."""
    pictures = [
        *(x for turn in episode.turns for x in turn.observation.images),
        *episode.last_images,
    ]
    strip = []
    for picture in pictures:
        width = min(max(1, FRAME_PIXELS * picture.shape[1] // picture.shape[0]), 4 * FRAME_PIXELS)
        image = Image.fromarray(picture.frame).resize(
            (width, FRAME_PIXELS), Image.Resampling.NEAREST
        )
        strip.append(np.pad(np.asarray(image), ((0, 0), (0, GAP), (0, 0)), constant_values=255))
    return np.hstack(strip) if strip else None


def transcript(episode: Episode) -> str:
    """Markdown in which the model's text stands in code blocks, and so stays text."""
    blocks = ["**Success**" if episode.success else "**Failure**"]
    for number, turn in enumerate(episode.turns, 1):
        reply = turn.reply.text.replace("><", ">\n<").splitlines() or ["(nothing)"]
        blocks.append(
            f"Turn {number}. The truth, which the agent is not told: {turn.before.description}."
        )
        for lines in filter(None, [turn.observation.briefing.splitlines(), reply]):
            blocks.append("\n".join(f"    {line}" for line in lines))
    return "\n\n".join(blocks) + "\n"
