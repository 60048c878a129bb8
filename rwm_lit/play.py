"""Be the agent for one episode: see its prompts and pictures, and what your replies earn.

--seed_everything picks the level, and the task of a mix. SCR needs a model, and is left out.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from rwm_lit.command import ArgumentParser, command, quiet_libraries


def play(arguments: Sequence[str] | None = None) -> None:
    _, options = ArgumentParser("play", __doc__).parse_with_settings(arguments)
    quiet_libraries()
    from rwm_lit.rollout.game import TextGame
    from rwm_lit.seeding import Stream, generator
    from rwm_lit.settings import Settings
    from rwm_lit.terminal_game import play_in_terminal

    settings = Settings(options)
    agent, mix, judge = settings.model, settings.datamodule.mix, settings.config_init.judge
    judge.connect(mix)
    task = mix.tasks[mix.name_for(agent.seed)]
    settings.adopt(None)
    prompts = agent.prompts_for(task, settings.config.warm_start.steps > 0)
    game = TextGame(prompts, agent.rewards, generator(agent.seed, Stream.TRAINING, 0), "train")
    with tempfile.TemporaryDirectory() as folder:
        play_in_terminal(game, Path(folder, "frame.png"), lambda turn: judge.reward([turn], task))


if __name__ == "__main__":
    with command():
        play()
