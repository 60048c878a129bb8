import atexit
import gc
from dataclasses import replace

import pytest
import small_models
import torch
from helpers import SAMPLE_TURNS, fit
from hypothesis import settings

from rwm_lit.envs.grid.task import GridTask
from rwm_lit.envs.gym_task import GymTask
from rwm_lit.models import sources
from rwm_lit.setup import prepare
from rwm_lit.utils.allocator import keep_freed_memory

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # at these sizes threads mostly wait for each other
keep_freed_memory()  # as the commands do
gc.freeze()  # or every collection would go through all of torch and transformers
atexit.register(gc.unfreeze)  # or Triton would report leaks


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
    draw, fit_state, drawn, states = prepare.draw_samples, sources.fit_processor_state, {}, {}

    def cached(prompts, forms, many):
        task = prompts.task
        if not isinstance(task, GridTask) or task.own_boards:
            return draw(prompts, forms, many)
        key = repr([task.config, task.legacy, replace(prompts, task=None), [*forms], many])
        if key not in drawn:
            drawn[key] = draw(prompts, forms, many)
        return drawn[key]

    def cached_state(samples, patterns):
        key = *samples.texts, *map(id, samples.frames), *patterns
        if key not in states:
            states[key] = fit_state(samples, patterns), samples  # which keeps the ids taken
        return states[key][0]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(prepare, "draw_samples", cached)
        patch.setattr(GymTask, "sample_turns", SAMPLE_TURNS)
        patch.setattr(sources, "fit_processor_state", cached_state)
        yield
