"""What only a CUDA GPU can show."""

import pytest
import torch
from helpers import BRIEF, WEIGHTS, curve, fit, load, needs_gpu
from torch.testing import assert_close

pytestmark = needs_gpu


def on_gpu(folders, *args):
    model = f"--model.backbone.name={folders['qwen']}"
    return *args, *BRIEF, model, "--trainer.accelerator=cuda", "--trainer.devices=1"


def test_a_captured_run_equals_a_plain_one(folders, tmp_path):
    args = *on_gpu(folders), "--model.backbone.precision=fp32", "--model.engine.compile=false"
    args += "--warm_start.steps=0", "--model.sampling.max_reply_tokens=300"
    for capture in True, False:
        fit(tmp_path / str(capture), *args, f"--model.engine.capture={capture}")
    for tag in "train/reply_tokens", "policy/entropy", "grad_norm/actor":
        assert curve(tmp_path / "True", tag)[1] == pytest.approx(
            curve(tmp_path / "False", tag)[1], rel=0.02
        )
    assert max(curve(tmp_path / "True", "policy/sampler_gap").values()) < 1e-3


@pytest.mark.parametrize("bits", [32, 8])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_each_combination_trains_saves_and_resumes(folders, tmp_path, weights, bits):
    args = *on_gpu(folders, *WEIGHTS[weights]), "--ckpt_path=last"
    args += f"--model.engine.optimizer_bits={bits}", f"--model.engine.offload={bits == 8}"
    fit(tmp_path, *args, "--trainer.max_epochs=1")
    first = load(tmp_path / "last.ckpt")["state_dict"]
    fit(tmp_path, *args)
    second = load(tmp_path / "last.ckpt")["state_dict"]
    moved = {name.split(".")[0] for name in first if not torch.equal(first[name], second[name])}
    assert moved == {"actor", "critic"}
    assert_close(second, first, atol=1e-3, rtol=0)
    assert max(curve(tmp_path, "policy/sampler_gap").values()) < 0.1
