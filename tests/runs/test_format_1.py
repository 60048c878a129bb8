"""What c773d6b stored opens here, and plays as it did there. format_1/record.py made the files."""

import json
import shutil
from functools import partial

import pytest
from format_1.record import EVALUATION, HERE, RUN, prompt_digests, replies_in
from helpers import load

from rwm_lit.envs.mix import make_task
from rwm_lit.evaluate import evaluate
from rwm_lit.evaluation.result import Result
from rwm_lit.export import export
from rwm_lit.models.conventions import Conventions
from rwm_lit.report import report
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.view import view

EXPECTED = json.loads((HERE / "expected.json").read_text())
LAKE = "--config=conf/env/frozenlake.yaml", "--data.env.tile_pixels=8"


def evaluated(policy, folder, *options):
    result = evaluate([str(policy), *EVALUATION, *options, f"--out={folder / 'out.json'}"])
    return result, replies_in(folder / "out.episodes.jsonl")


def test_its_prompts_are_the_same_to_the_character_on_every_task():
    assert (
        prompt_digests(
            partial(make_task, legacy=True), "system", templates=Conventions.of_format_1().prompts
        )
        == EXPECTED["prompts"]
    )
    assert not set(prompt_digests(make_task, "system")) & set(EXPECTED["prompts"])


def test_its_scores_do_not_move(tmp_path):
    (result, replies), old = (
        evaluated(HERE / "last.ckpt", tmp_path),
        Result.read(HERE / "result.json"),
    )
    assert replies == EXPECTED["evaluation"]
    assert (result.name, result.success, result.protocol) == (old.name, old.success, old.protocol)
    assert result.metrics == pytest.approx(old.metrics, abs=2e-4)


def test_it_resumes_on_its_own_split_and_keeps_it_in_the_new_format(tmp_path):
    shutil.copy(HERE / "last.ckpt", tmp_path)
    options = "--warm_start.shared=shared.warm", "--ckpt_path=last", "--trainer.max_epochs=3"
    FitCLI([*RUN, *options, f"--run_dir={tmp_path}"]).fit()
    assert replies_in(tmp_path / "episodes/00003-train.jsonl") == EXPECTED["00003-train"]
    assert load(tmp_path / "last.ckpt")["format_version"] == 2
    assert evaluated(tmp_path, tmp_path)[0].protocol == Result.read(HERE / "result.json").protocol


def test_its_shared_warm_start_gives_the_same_first_validation(tmp_path):
    shared = f"--warm_start.shared={shutil.copy(HERE / 'shared.warm', tmp_path)}"
    FitCLI([*RUN, shared, f"--run_dir={tmp_path / 'run'}", "--trainer.max_epochs=0"]).fit()
    assert replies_in(tmp_path / "run/episodes/00000-val.jsonl") == EXPECTED["00000-val"]


def test_its_exports_old_and_new_are_never_scored_on_its_training_levels(tmp_path):
    export([str(HERE / "last.ckpt"), f"--out={tmp_path / 'model'}"])
    assert (tmp_path / "model/prompts.json").read_text() == (HERE / "prompts.json").read_text()
    assert evaluated(tmp_path / "model", tmp_path)[1] == EXPECTED["evaluation"]
    for name in "conventions.json", "run.json":  # which that release did not write
        (tmp_path / "model" / name).unlink()
    options = *LAKE, "--model.backbone.precision=fp32"
    assert evaluated(tmp_path / "model", tmp_path, *options)[1] == EXPECTED["evaluation"]


def test_its_results_are_reported(capsys):
    report([str(HERE / "result.json")])
    assert "RWM-Full" in capsys.readouterr().out


def test_its_episodes_are_viewed(tmp_path):
    view([str(HERE / "result.json"), f"--out={tmp_path / 'page.html'}"])
    page = (tmp_path / "page.html").read_text()
    episode = json.loads((HERE / "result.episodes.jsonl").read_text())
    assert episode["turns"][0]["frame"].partition(",")[2] in page
    assert json.dumps(episode["level"])[1:-1] in page
