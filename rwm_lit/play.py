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
    from rwm_lit.setup.prepare import templates_for
    from rwm_lit.setup.settings import Settings
    from rwm_lit.trace.prompts import Prompts
    from rwm_lit.utils.seeding import Stream, generator

    (settings := Settings(options)).adopt(None)
    agent, mix, judge = settings.model, settings.datamodule.mix, settings.config_init.judge
    judge.connect(mix.tasks)
    templates = templates_for(agent, settings.conventions, settings.config.warm_start.steps > 0)
    task = mix.tasks[mix.name_for(agent.seed)]
    prompts = Prompts(task, agent.form, agent.repeat_format, agent.window, templates)
    runner = TextRunner(prompts, agent.rewards, generator(agent.seed, Stream.TRAINING, 0), "train")
    with tempfile.TemporaryDirectory() as folder:
        loop.play([runner], HumanPlayer(Path(folder), judge))


if __name__ == "__main__":
    with command():
        play()
