"""The AI2-THOR adapter, against a stand-in for Unity. Only the file reader needs no extra."""

import importlib
import json
import os
from types import SimpleNamespace

import gymnasium
import pytest
from gymnasium.utils.env_checker import check_env
from helpers import BRIEF, ROOT, curve, fit

from rwm_lit.envs.navigation import thor
from rwm_lit.envs.navigation.task import Thor
from rwm_lit.envs.navigation.thor_files import read_tasks
from rwm_lit.envs.task import split_of
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate

TASK = {
    "scene": "FloorPlan11",
    "instruction": "Walk over to the caf\u00e9's bin",
    "targetObjectType": "GarbageCan",
    "targetObjectIds": "GarbageCan|5.5|5.5",
    "target_position": {"x": 5.5, "y": 0, "z": 5.5},
    "agentPose": {"position": {"x": 2, "y": 0.9, "z": 3}, "rotation": 90, "horizon": 0},
    "object_to_hide": ["Egg|0.3|5.5"],
}


@pytest.fixture
def tasks(tmp_path):
    (path := tmp_path / "mine.json").write_text(json.dumps({"tasks": [TASK]}))
    return str(path)


@pytest.fixture
def stand_in(monkeypatch):
    importlib.import_module("tests.thor_stand_in")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setattr(Thor, "env_id", "tests.thor_stand_in:rwm_lit/Thor-v0")


def make(**options):
    return gymnasium.make("rwm_lit/Thor-v0", pixels=8, render_mode="rgb_array", **options).unwrapped


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_task_file_as_editors_save_it(tmp_path, tasks, encoding):
    text = json.dumps({"tasks": [TASK]}, indent=1, ensure_ascii=False).replace("\n", "\r\n")
    (path := tmp_path / "saved.json").write_bytes(text.encode(encoding))
    assert read_tasks(path) == read_tasks(tasks)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is not JSON"),
        ('{"tasks": [],}', "line 1 column"),
        ("[]", "an object with `tasks`"),
        ('{"tasks": []}', "at tasks: .* at least 1"),
        (json.dumps({"tasks": [TASK, TASK | {"agentPose": {}}]}), "tasks.1.agentPose.position"),
        (json.dumps({"tasks": [TASK]}).replace("5.5,", "NaN,", 1), "target_position.x"),
    ],
)
def test_a_bad_task_file_is_refused_with_the_place(tmp_path, text, message):
    (path := tmp_path / "bad.json").write_text(text)
    with pytest.raises(UserError, match=message):
        read_tasks(path)


@pytest.mark.simulator
@pytest.mark.usefixtures("stand_in")
class TestWithTheStandIn:
    def test_it_is_a_gymnasium_environment(self):
        check_env(make())

    def test_a_files_task_is_set_up_and_played(self, tasks):
        env = make(tasks=tasks)
        first, info = env.reset(seed=0)
        assert info["state"].instruction == TASK["instruction"]
        assert not any("Disable" in sent["action"] for sent in thor.stage(8)._controller.server.log)
        poses = [env.step(action)[4]["state"].pose for action in (0, 0, 3, 5, 7, 6, 6, 6)]
        assert poses[:4] == [(2.5, 3, 90, 0), (2.5, 3, 90, 0), (2.5, 3.5, 90, 0), (2.5, 3.5, 0, 0)]
        assert [pose.pitch for pose in poses[4:]] == [30, 0, -30, -30]
        assert first[0, 0].tolist() == [80, 120, 45]  # though the buffer has been written since

    def test_environments_that_share_the_simulator_do_not_disturb_each_other(self):
        def walk(env, other):
            states = [env.reset(seed=1)[1]["state"]]
            for action in 0, 4, 0, 7, 2:
                if other:
                    other.reset(seed=action)
                states.append(env.step(action)[4]["state"])
            return states

        assert walk(make(), make()) == walk(make(), None)

    def test_generated_tasks_are_fair_and_keep_out_of_other_scenes(self):
        def drawn(split, **options):
            env = make(split=split, **options)
            return [
                thor.ThorTask.model_validate_json(env.reset(seed=s)[1]["level"]) for s in range(40)
            ]

        test = drawn("test")
        train = drawn("train", held_out=thor.SCENES[:60])
        assert not {t.scene for t in train} & {*thor.SCENES[:60], *(t.scene for t in test)}
        assert {t.target_type for t in train} == {
            "Fridge",
            "HousePlant",
            "GarbageCan",
        }  # no shut-in egg
        assert all("plant" not in t.instruction for t in drawn("val", common_sense=True))

    def test_an_unknown_scene_is_named(self, tmp_path):
        (path := tmp_path / "t.json").write_text(json.dumps({"tasks": [TASK | {"scene": "Attic"}]}))
        with pytest.raises(UserError, match="no scene Attic"):
            make(tasks=str(path)).reset(seed=0)

    @pytest.mark.parametrize("name", ["thor", "thor_common_sense"])
    def test_fit_and_the_solver_run_through_workers(self, tmp_path, tasks, name):
        options = [f"--config=conf/env/{name}.yaml", "--data.env.frame_pixels=8"]
        options += [f"--data.env.test_levels={tasks}", "--data.simulators.workers=1"]
        fit(tmp_path / "run", *BRIEF[:-1], *options, "--trainer.max_epochs=1")
        assert curve(tmp_path / "run", "grad_norm/actor")[1] > 0
        out = f"--out={tmp_path / 'out.json'}"
        assert evaluate(["solver", *options, "--split=val", "--episodes=20", out]).success == 1
        assert evaluate(["random", *options, "--episodes=2", out]).task == f"{name}:mine"
        seen = next(s for s in thor.SCENES if split_of(s) == "train" and s != TASK["scene"])
        (late := tmp_path / "late.json").write_text(json.dumps({"tasks": [TASK | {"scene": seen}]}))
        with pytest.raises(UserError, match=f"may have trained in .* {seen}"):
            evaluate([str(tmp_path / "run"), f"--data.env.test_levels={late}"])


@pytest.mark.parametrize(
    ("variables", "gpu"),
    [
        ({}, None),
        ({"LOCAL_RANK": "2"}, 2),
        ({"SLURM_LOCALID": "3", "CUDA_VISIBLE_DEVICES": "5"}, None),
    ],
)
def test_each_rank_draws_on_its_own_gpu(monkeypatch, variables, gpu):
    made = {}
    module = SimpleNamespace(Controller=made.update, CloudRendering=None)
    monkeypatch.setattr(thor, "optional", lambda *_: module)
    monkeypatch.setattr(os, "environ", variables)
    thor.Stage(8)
    assert made["gpu_device"] == gpu
