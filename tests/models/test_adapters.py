"""PEFT adapters, in and out."""

import json
import re
import shutil

import peft
import pytest
import torch
from helpers import (
    BRIEF,
    ROOT,
    WEIGHTS,
    fit,
    make_agent,
    ragged_rollout,
    stock_log_probs,
    stock_model,
)
from safetensors.torch import load_file, save_file
from torch.testing import assert_close

from rwm_lit.api import evaluate
from rwm_lit.errors import UserError
from rwm_lit.export import export
from rwm_lit.training.targets import sampled_log_probs
from rwm_lit.utils.hub_kernels import bitsandbytes

KINDS = {
    "text": {"target_modules": r".*language_model.*\.[qv]_proj"},
    "all": {"target_modules": "all-linear", "modules_to_save": ["norm"]},
    "scaled": {"target_modules": ["q_proj"], "use_rslora": True},
    "dora": {"target_modules": ["q_proj"], "use_dora": True},
}


def adapted(base, folder, kind="text"):
    bitsandbytes()
    config = peft.LoraConfig(r=4, lora_alpha=12, **KINDS[kind])
    model = peft.get_peft_model(stock_model(base), config)
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.05 * torch.randn_like(weight)
    model.save_pretrained(folder)
    return model


def assert_same_policy(agent, model, atol=1e-4):
    rollout = ragged_rollout(agent, range(3))
    with torch.no_grad():
        found = [stock_log_probs(model.eval(), agent, e, 0.7) for e in rollout.episodes]
    assert_close(torch.cat(found), sampled_log_probs(rollout), atol=atol, rtol=0)


def train(folder, model, weights="lora"):
    settings = "--model.actor_lr=1e-3", "--model.backbone.precision=fp32", "--trainer.max_epochs=1"
    return fit(folder, *WEIGHTS[weights], *BRIEF, f"--model.backbone.name={model}", *settings).model


@pytest.mark.parametrize("rank", [None, 8])
@pytest.mark.parametrize(
    ("kind", "beside"), [("text", False), ("text", True), ("all", False), ("scaled", True)]
)
def test_training_starts_from_the_adapted_model(folders, tmp_path, kind, beside, rank):
    model = adapted(folders["qwen"], tmp_path, kind)
    if beside:
        shutil.copytree(folders["qwen"], tmp_path, dirs_exist_ok=True)
    agent = make_agent(tmp_path, backbone={"lora_rank": rank, "train_vision": False})
    assert_same_policy(agent, model)
    trained = [name for name, weight in agent.actor.named_parameters() if weight.requires_grad]
    assert any("down_proj" in name for name in trained)
    assert all(("lora" in name) == bool(rank) for name in trained)


def test_an_adapter_that_does_not_fit_is_refused(folders, tmp_path):
    adapted(folders["qwen"], tmp_path)
    adapted(folders["qwen"], tmp_path / "dora", "dora")
    with pytest.raises(UserError, match="DoRA"):
        make_agent(tmp_path / "dora")
    with pytest.raises(UserError, match="has rank 4"):
        make_agent(tmp_path, backbone={"lora_rank": 2})
    weights = load_file(tmp_path / "adapter_model.safetensors")
    save_file(dict(list(weights.items())[1:]), tmp_path / "adapter_model.safetensors")
    with pytest.raises(UserError, match="has no weights for"):
        make_agent(tmp_path)


@pytest.mark.parametrize("name", ["qwen", "gemma3"])
def test_an_exported_adapter_holds_the_earlier_one_too_and_loads_in_peft(folders, tmp_path, name):
    adapted(folders[name], tmp_path / "earlier")
    agent = train(tmp_path / "run", tmp_path / "earlier")
    export([str(tmp_path / "run"), f"--out={tmp_path / 'out'}", "--adapter"])
    assert not (tmp_path / "out/model.safetensors").exists()
    assert_same_policy(
        agent, peft.PeftModel.from_pretrained(stock_model(folders[name]), tmp_path / "out")
    )
    short = {"model.sampling.val_max_reply_tokens": 2}
    result = evaluate(tmp_path / "out", settings=short, episodes=2, out=tmp_path / "result.json")
    assert result.iteration == 1


def test_an_adapter_that_would_not_be_the_whole_policy_is_refused(folders, tmp_path):
    adapted(folders["qwen"], tmp_path / "earlier", "all")
    train(tmp_path / "merged", tmp_path / "earlier")
    train(tmp_path / "full", folders["qwen"], "full")
    for run in "merged", "full":
        with pytest.raises(UserError, match="without --adapter"):
            export([str(tmp_path / run), f"--out={tmp_path / 'out'}", "--adapter"])
    assert not (tmp_path / "out").exists()


def test_a_bf16_export_states_its_distance_and_runs_the_docs_snippet(folders, tmp_path):
    train(tmp_path / "run", folders["qwen"])
    export([str(tmp_path / "run"), f"--out={(out := tmp_path / 'out')}", "--dtype=bfloat16"])
    assert {x.dtype for x in load_file(out / "model.safetensors").values()} == {torch.bfloat16}
    distance = json.loads((out / "run.json").read_text())["distance"]
    assert 0 < distance["kl"] < distance["largest"] < 2
    (snippet,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/start.md").read_text(), re.S)
    exec(snippet.replace('"DIR"', repr(str(out))), names := {})
    assert names["model"].dtype == torch.bfloat16
    assert names["processor"].chat_template
