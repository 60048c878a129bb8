"""One episode with a person as the agent."""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from rwm_lit.episode import Frame, Reply, Turn
from rwm_lit.rollout.game import TextGame

MAX_COLUMNS = 64


def play_in_terminal(game: TextGame, picture: Path, judge: Callable[[Turn], object]) -> None:
    """Ends early when the input does."""
    actions = game.task.actions
    game.start()
    print(f"--- system\n{game.prompts.opening}")
    while not game.over:
        print("--- user")
        _show(game.frame, picture)
        print(game.observation.text)
        try:
            text = input("--- your reply, or just an action\n> ")
        except EOFError:
            print()
            return
        bare_action = actions.parse(text) is not None
        game.answer(Reply([], [], f"<answer>{text}</answer>" if bare_action else text))
        judge(turn := game.episode.turns[-1])
        action = "none" if turn.trace.action is None else actions.text(turn.trace.action)
        print(f"action: {action}; {'well' if turn.trace.well_formed else 'not well'} formed")
        if game.task.kinds:
            print(f"truth: {turn.before.description}\nnext truth: {turn.after.description}")
        print("rewards:", ", ".join(f"{name} {x + 0:g}" for name, x in turn.rewards.items()))
    _show(game.frame, picture)
    total = sum(sum(turn.rewards.values()) for turn in game.episode.turns)
    print(f"{'success' if game.episode.success else 'failure'}, with a return of {total:g}")


def _show(frame: Frame, path: Path) -> None:
    Image.fromarray(frame).save(path)
    if sys.stdout.isatty():
        print(half_blocks(frame, min(MAX_COLUMNS, shutil.get_terminal_size().columns)))
    print(f"[image: {path}]")


def half_blocks(frame: Frame, columns: int) -> str:
    """Each character holds two pixels, one above the other."""
    rows = max(1, round(columns * frame.shape[0] / frame.shape[1] / 2))
    small = np.asarray(Image.fromarray(frame).resize((columns, 2 * rows), Image.Resampling.BOX))
    cell = "\x1b[38;2;{};{};{};48;2;{};{};{}m\N{UPPER HALF BLOCK}"
    pairs = np.concatenate([small[::2], small[1::2]], axis=2).tolist()
    return "\n".join("".join(cell.format(*pair) for pair in row) + "\x1b[0m" for row in pairs)
