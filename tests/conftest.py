from dataclasses import replace

import pytest
import small_models
import torch
from helpers import fit
from hypothesis import settings

from rwm_lit.envs.grid.task import GridTask
from rwm_lit.setup import prepare

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # at these sizes threads mostly wait for each other


@pytest.fixture(scope="session")
def folders(tmp_path_factory):
    """Each of `small_models`, by name. It is saved when a test first asks for it."""

    class Folders(dict):
        def __missing__(self, name):
            if name == "tiny":
                return name
            self[name] = getattr(small_models, name)(tmp_path_factory.mktemp(name))
            return self[name]

    return Folders()


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """conf/full.yaml, shrunk and finished. Tests only read it."""
    return fit(tmp_path_factory.mktemp("smoke") / "run", "--config=conf/smoke.yaml")


@pytest.fixture(scope="session", autouse=True)
def samples_drawn_once():
    """Nearly every test builds `tiny` for the same two tasks, from the same random play."""
    draw, drawn = prepare.draw_samples, {}

    def cached(prompts, forms, many):
        task = prompts.task
        if not isinstance(task, GridTask) or task.own_boards:
            return draw(prompts, forms, many)
        key = repr([task.config, task.legacy, replace(prompts, task=None), [*forms], many])
        if key not in drawn:
            drawn[key] = draw(prompts, forms, many)
        return drawn[key]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "draw_samples", cached)
        yield
