"""Be the agent for one episode: see its prompts and pictures, and what your replies earn.

--seed_everything picks the level, and the task of a mix. SCR needs a model, and is left out.
"""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from rwm_lit.cli.common import ArgumentParser, command, quiet_libraries


def play(arguments: Sequence[str] | None = None) -> None:
    _, options = ArgumentParser("play", __doc__).parse_with_settings(arguments)
    quiet_libraries()
    from rwm_lit.cli.terminal import HumanPlayer
    from rwm_lit.rollout import loop
    from rwm_lit.rollout.runner import TextRunner
    from rwm_lit.setup.prepare import prompts_for
    from rwm_lit.setup.settings import Settings
    from rwm_lit.utils.seeding import Stream, generator

    settings = Settings(options)
    agent, mix, judge = settings.model, settings.datamodule.mix, settings.config_init.judge
    judge.connect(mix.tasks)
    settings.adopt(None)
    task, warm_start = mix.tasks[mix.name_for(agent.seed)], settings.config.warm_start.steps > 0
    prompts = prompts_for(agent, task, settings.conventions, warm_start)
    runner = TextRunner(prompts, agent.rewards, generator(agent.seed, Stream.TRAINING, 0), "train")
    with tempfile.TemporaryDirectory() as folder:
        loop.play([runner], HumanPlayer(Path(folder, "frame.png"), judge))


if __name__ == "__main__":
    with command():
        play()
