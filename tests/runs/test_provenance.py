"""A result says what ran, and a run folder is self-contained."""

import json
import re
import shutil

import pytest
from filelock import FileLock
from helpers import BRIEF, assert_same_run, cli, corridor, curve, fit, options_for
from lightning import Callback
from safetensors.torch import load_file, save_file

from rwm_lit.config import EnvConfig
from rwm_lit.envs.mix import Mix
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.evaluation.result import Result
from rwm_lit.export import export
from rwm_lit.report import report

SHORT = "--episodes=2", "--model.sampling.val_max_reply_tokens=4"
LAKES = ["S" + "F" * n + "G" for n in range(20)]


def levels_in(path, lakes):
    path.write_text("\n\n".join(lakes))
    return path


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    fit(folder, *BRIEF)
    evaluate([str(folder), *SHORT])
    return folder


def test_a_test_file_that_overlaps_training_is_refused(tmp_path):
    own, other = (
        levels_in(tmp_path / "own.txt", LAKES[:3]),
        levels_in(tmp_path / "exam.txt", [LAKES[5], "FSG"]),
    )
    args = *BRIEF, f"--data.env.levels={own}", "--data.env.max_turns=2", "--trainer.max_epochs=0"
    with pytest.raises(UserError, match=r"3 of the 3 levels in data\.env\.test_levels"):
        fit(tmp_path / "run", *args, f"--data.env.test_levels={own}")
    fit(tmp_path / "run", *args)
    own.unlink()
    with pytest.raises(
        UserError, match=r"1 of the 2 levels .* number 2"
    ):  # the same lake, another start
        evaluate([str(tmp_path / "run"), f"--data.env.test_levels={other}", *SHORT])
    assert evaluate([str(tmp_path / "run"), "--split=val", *SHORT]).protocol.split == "train"
    assert curve(tmp_path / "run", "val/seen_in_training") == {0: 1}


def test_a_level_file_holds_out_a_tenth_for_validation(tmp_path):
    config = EnvConfig(
        "frozenlake", max_turns=2, levels=str(levels_in(tmp_path / "own.txt", LAKES))
    )
    train, val = (set(Mix(config).first.own_levels(split)) for split in ("train", "val"))
    assert (len(train), len(val), train | val) == (18, 2, set(LAKES))


def test_level_files_are_known_by_their_content(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own, run = levels_in(tmp_path / "own.txt", LAKES[:3]), tmp_path / "run"
    args = *BRIEF, "--data.env.max_turns=2", "--ckpt_path=last"
    fit(tmp_path / "whole", *args, "--data.env.levels=own.txt", "--trainer.max_epochs=3")
    fit(run, *args, "--data.env.levels=own.txt", "--trainer.max_epochs=1")
    (tmp_path / "moved.txt").write_bytes(own.read_bytes().replace(b"\n", b"\r\n"))
    levels_in(own, LAKES[:4])
    with pytest.raises(UserError, match=r"data\.env\.levels has other content"):
        fit(run, *args, "--data.env.levels=own.txt")
    fit(run, *args, "--data.env.levels=moved.txt")
    monkeypatch.chdir(run)  # where neither path leads to a file
    fit(run, *args, "--data.env.levels=moved.txt", "--trainer.max_epochs=3")
    assert_same_run(tmp_path / "whole", run)
    whole, cut = (evaluate([str(x), "--split=val", *SHORT]) for x in (tmp_path / "whole", run))
    assert whole.settings == cut.settings


def test_a_changed_run_carries_its_history_and_is_not_pooled(plain, tmp_path):
    args = *BRIEF, "--seed_everything=1", "--ckpt_path=last"
    fit(tmp_path, *args, "--scr.enabled=false", "--trainer.max_epochs=1")
    fit(tmp_path, *args)
    result = evaluate([str(tmp_path), *SHORT])
    assert result.name == "RWM-Full, RWM-Full, no SCR until 1"
    assert result.settings["history"] == [{"until": 1, "was": {"scr.enabled": False}}]
    with pytest.raises(UserError, match="differ in settings: history"):
        report([f"same={plain}", f"same={tmp_path}"])


class Bonus(Callback):
    def __init__(self, turn):
        self.turn = turn

    def on_train_batch_start(self, trainer, agent, rollout, _):
        for episode in rollout.episodes:
            episode.turns[self.turn].rewards["bonus"] = 2.0


@pytest.mark.parametrize("turn", [0, -1])
def test_a_callbacks_reward_is_logged_and_tells_its_run_apart(plain, tmp_path, turn):
    fit(tmp_path, *BRIEF, "--seed_everything=1", callbacks=[Bonus(turn)])
    assert curve(tmp_path, "reward/bonus") == {1: 2, 2: 2}
    assert curve(tmp_path, "reward/total")[1] == pytest.approx(1.6)
    assert evaluate([str(tmp_path), *SHORT]).settings["callbacks"] == [f"Bonus(turn={turn})"]
    with pytest.raises(UserError, match="differ in settings: callbacks"):
        report([str(plain), str(tmp_path)])


def test_arguments_in_lists_and_dicts_tell_callbacks_apart(tmp_path):
    (run := cli(tmp_path, *BRIEF)).trainer.callbacks.append(Bonus({"turns": [1, 2]}))
    assert run.provenance.facts["callbacks"] == ["Bonus(turn={'turns': [1, 2]})"]


def test_a_pretrained_model_is_known_by_its_weights(folders, tmp_path):
    model, run = shutil.copytree(folders["qwen"], tmp_path / "model"), tmp_path / "run"
    args = *BRIEF, "--model.backbone.lora_rank=2", "--warm_start.steps=0", "--ckpt_path=last"
    fit(run, *args, f"--model.backbone.name={model}", "--trainer.max_epochs=1")
    moved = f"--model.backbone.name={(model := model.rename(tmp_path / 'moved'))}"
    assert evaluate([str(run), moved, *SHORT]).iteration == 1
    fit(run, *args, moved)
    assert evaluate([str(run), *SHORT]).settings["history"] == []

    weights = {k: x.clone() for k, x in load_file(model / "model.safetensors").items()}
    weights[min(weights)] += 0.01
    save_file(weights, model / "model.safetensors")
    with pytest.raises(UserError, match="holds other weights"):
        evaluate([str(run), *SHORT])
    with pytest.raises(UserError, match="holds other weights"):
        fit(run, *args, moved, "--trainer.max_epochs=3")


def test_the_plans_choice_of_moments_is_in_the_result(plain):
    (result,) = map(Result.read, plain.glob("evaluations/*.json"))
    assert result.settings["model.engine.optimizer_bits"] == 32


def test_a_finished_run_refuses_other_settings(plain):
    with pytest.raises(UserError, match=r"has finished 2 iterations, so changing model\.actor_lr"):
        fit(plain, *BRIEF, "--ckpt_path=last", "--model.actor_lr=1e-3")
    fit(plain, *BRIEF, "--ckpt_path=last", "--checkpoint_every=3")


def test_a_branch_to_another_task_is_told_how(plain, tmp_path):
    with pytest.raises(UserError, match="--init_from"):
        fit(tmp_path, *BRIEF, f"--ckpt_path={plain / 'last.ckpt'}", "--data.env.name=sokoban")


def test_an_export_scores_as_its_run(tmp_path):
    own = "--model.trace=vagen", "--model.repeat_format=false", "--model.window=2"
    fit(tmp_path / "run", *BRIEF, *own, "--data.env.size=3", "--data.env.max_turns=3")
    export([str(tmp_path / "run"), f"--out={tmp_path / 'model'}"])
    found = []
    for name in "run", "model":
        result = evaluate([str(tmp_path / name), *SHORT, f"--out={tmp_path / name}.json"])
        found += [(result, (tmp_path / f"{name}.episodes.jsonl").read_text())]
    assert found[0] == found[1]


@pytest.mark.parametrize("place", [0.3, 0.7])
def test_damage_inside_a_checkpoint_is_found_and_a_whole_one_is_named(plain, tmp_path, place):
    run = shutil.copytree(plain, tmp_path / "run")
    with (run / "last.ckpt").open("r+b") as file:
        file.seek(int(place * (run / "last.ckpt").stat().st_size))
        file.write(bytes(2**16))
    with pytest.raises(UserError, match=r"last\.ckpt .* damaged; .*best\.ckpt is whole"):
        fit(run, *BRIEF, "--ckpt_path=last", "--trainer.max_epochs=3")


def test_an_export_removes_what_a_killed_one_left_but_not_a_running_ones(plain, tmp_path):
    for name in "killed", "running":
        (tmp_path / f".{name}-x.rwm_lit-partial/model").mkdir(parents=True)
    with FileLock(tmp_path / ".running-x.rwm_lit-partial/lock"):
        export([str(plain), f"--out={tmp_path / 'out'}"])
    assert {path.name for path in tmp_path.iterdir()} == {"out", ".running-x.rwm_lit-partial"}


def test_a_run_with_two_evaluations_is_reported_by_its_latest(plain, tmp_path, capsys):
    run = shutil.copytree(plain, tmp_path / "run")
    evaluate([str(run / "best.ckpt"), *SHORT, "--episodes=4"])
    evaluate([str(run), *SHORT, "--episodes=3"])
    report([str(run)])
    assert "Each result is 3 episodes" in capsys.readouterr().out


def test_a_sweep_has_a_row_for_each_value(plain, tmp_path, capsys):
    fit(tmp_path, *BRIEF, "--model.actor_lr=1e-3")
    evaluate([str(tmp_path), *SHORT])
    report([str(plain), str(tmp_path), "--by=model.actor_lr"])
    assert re.findall(r"\| model.actor_lr (\S+) \|", capsys.readouterr().out)[:2] == [
        "1e-06",
        "0.001",
    ]
    with pytest.raises(UserError, match=r"try model\.actor_lr"):
        report([str(plain), "--by=model.actor_lrr"])


def test_a_grid_run_is_evaluated_on_a_gymnasium_task(tmp_path):
    fit(tmp_path, *BRIEF, "--data.env.tile_pixels=8", "--trainer.max_epochs=0")
    options = *options_for(corridor()), "--data.simulators.workers=0"
    assert evaluate([str(tmp_path), *SHORT, *options]).protocol.split == "test"


def test_greedy_evaluation_ignores_the_seed(plain, tmp_path):
    for seed in 0, 1:
        greedy = "--model.sampling.val_temperature=0", f"--seed_everything={seed}"
        evaluate([str(plain), *SHORT, *greedy, f"--out={tmp_path / str(seed)}.json"])
    first, second = (
        [json.loads(line)["turns"] for line in path.read_text().splitlines()]
        for path in tmp_path.glob("*.jsonl")
    )
    assert first == second


def test_a_turn_beyond_the_solver_is_left_out_of_progress(tmp_path, monkeypatch):
    monkeypatch.setattr("rwm_lit.envs.grid.task.NODES_PER_TURN", 4)
    path = levels_in(tmp_path / "long.txt", ["SFFFFFFFG"])
    options = (
        "--data.env.name=frozenlake",
        f"--data.env.test_levels={path}",
        "--data.env.max_turns=8",
    )
    result = evaluate(["solver", *options, "--episodes=1", f"--out={tmp_path / 'out.json'}"])
    assert result.metrics.get("progress_actions", 1) == result.success == 1
