"""A person at the terminal as the player."""

import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from rwm_lit.episode import Frame, Reply
from rwm_lit.rewards.judge.reward import Judge
from rwm_lit.rollout.loop import Player
from rwm_lit.rollout.runner import TextRunner

MAX_COLUMNS = 64


@dataclass
class HumanPlayer(Player[TextRunner]):
    """Shows each turn, reads the reply from the keyboard, and shows what it earned."""

    folder: Path
    judge: Judge

    def take_turn(self, runners: Sequence[TextRunner]) -> None:
        (runner,) = runners
        task, episode = runner.task, runner.episode
        print("--- user" if episode.turns else f"--- system\n{runner.prompts.system}\n--- user")
        self._show(runner.frames)
        print(runner.observation.text)
        try:
            text = input("--- your reply, or just an action\n> ")
        except EOFError:
            print()
            return runner.abandon()
        bare_action = task.actions.parse(text) is not None
        runner.answer(Reply([], [], f"<answer>{text}</answer>" if bare_action else text))
        turn = episode.turns[-1]
        if paid := self.judge.pay([episode], {task.name: task}):
            turn.rewards[self.judge.name] = paid[0][-1]
        action = "none" if turn.trace.action is None else task.actions.text(turn.trace.action)
        print(f"action: {action}; {'well' if turn.trace.well_formed else 'not well'} formed")
        if task.kinds:
            print(f"truth: {turn.before.description}\nnext truth: {turn.after.description}")
        print("rewards:", ", ".join(f"{name} {x + 0:g}" for name, x in turn.rewards.items()))
        if runner.over:
            self._show(runner.frames)
            total = sum(sum(turn.rewards.values()) for turn in episode.turns)
            print(f"{'success' if episode.success else 'failure'}, with a return of {total:g}")

    def _show(self, frames: Sequence[Frame]) -> None:
        for number, frame in enumerate(frames, 1):
            Image.fromarray(frame).save(path := self.folder / f"frame{number}.png")
            if sys.stdout.isatty():
                print(half_blocks(frame, min(MAX_COLUMNS, shutil.get_terminal_size().columns)))
            print(f"[image: {path}]")


def half_blocks(frame: Frame, columns: int) -> str:
    """A frame as coloured text. Each character holds two pixels, one above the other."""
    rows = max(1, round(columns * frame.shape[0] / frame.shape[1] / 2))
    small = np.asarray(Image.fromarray(frame).resize((columns, 2 * rows), Image.Resampling.BOX))
    cell = "\x1b[38;2;{};{};{};48;2;{};{};{}m\N{UPPER HALF BLOCK}"
    pairs = np.concatenate([small[::2], small[1::2]], axis=2).tolist()
    return "\n".join("".join(cell.format(*pair) for pair in row) + "\x1b[0m" for row in pairs)
