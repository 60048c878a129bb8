import json

import pytest
import torch
import transformers
from helpers import BRIEF, WEIGHTS, fit, ragged_rollout, snapshot, stock_log_probs, stock_model
from peft.tuners.lora import Linear as LoraLinear
from torch.testing import assert_close

from rwm_lit.errors import UserError
from rwm_lit.export import export
from rwm_lit.training.targets import sampled_log_probs


def train(folder, model, weights):
    name = f"--model.backbone.name={model}"
    settings = "--model.actor_lr=1e-2", "--model.backbone.precision=fp32"
    return fit(folder, *WEIGHTS[weights], *BRIEF, name, *settings).model


@pytest.mark.parametrize(
    ("model", "weights"),
    [("tiny", "full"), ("tiny", "qlora"), ("qwen", "full"), ("qwen", "qlora"), ("smolvlm", "lora")],
)
def test_plain_transformers_gives_the_trained_policy(folders, tmp_path, model, weights):
    agent = train(tmp_path / "run", folders[model], weights)
    export([str(tmp_path / "run"), f"--out={tmp_path / 'out'}"])
    rollout, exported = ragged_rollout(agent), stock_model(tmp_path / "out")
    with torch.no_grad():
        found = [stock_log_probs(exported, agent, e, 0.7) for e in rollout.episodes]
    assert_close(torch.cat(found), sampled_log_probs(rollout), atol=1e-3, rtol=0)
    assert (exported.generation_config.top_k, exported.generation_config.do_sample) == (0, True)
    assert not any(b"StillImage" in content for content in snapshot(tmp_path / "out").values())
    assert json.loads((tmp_path / "out/prompts.json").read_text())["turns"][0] == "Turn 1"
    if model == "smolvlm":  # Qwen's stock processor also needs torchvision
        assert transformers.AutoProcessor.from_pretrained(tmp_path / "out").chat_template


def test_an_export_that_lost_its_adapter_is_caught_and_leaves_nothing(
    folders, tmp_path, monkeypatch
):
    train(tmp_path / "run", folders["qwen"], "lora")
    monkeypatch.setattr(LoraLinear, "get_delta_weight", lambda *_: 0)
    with pytest.raises(UserError, match="log-probabilities are off"):
        export([str(tmp_path / "run"), f"--out={tmp_path / 'out'}"])
    assert [path.name for path in tmp_path.iterdir()] == ["run"]


def test_bad_input(smoke_run, tmp_path):
    with pytest.raises(UserError, match="already in use"):
        export([str(smoke_run.folder), f"--out={smoke_run.folder}"])
    with pytest.raises(UserError, match="no run or checkpoint"):
        export([str(tmp_path), f"--out={tmp_path / 'out'}"])
