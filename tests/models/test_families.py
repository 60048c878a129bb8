"""Each family, on its path, against stock transformers."""

import json
import shutil
import subprocess
import sys

import pytest
import small_models
import torch
import transformers
from helpers import (
    BRIEF,
    ROOT,
    WEIGHTS,
    assert_same_run,
    context_of,
    corridor,
    curve,
    fit,
    gradients,
    make_agent,
    ragged_rollout,
    replies,
    stock_log_probs,
    stock_model,
    targets_for,
)
from torch.testing import assert_close

from rwm_lit.config import SimulatorConfig
from rwm_lit.errors import UserError
from rwm_lit.export import export
from rwm_lit.models import packed_family
from rwm_lit.models.packed_family import register_family
from rwm_lit.models.processors import load_processor
from rwm_lit.models.qwen import Qwen3VL
from rwm_lit.models.sources import Source
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.rollout.batching import Batcher
from rwm_lit.training.targets import per_token, sampled_log_probs

PATHS = {"qwen2": "packed", "qwen3": "packed"}
PATHS |= dict.fromkeys(("gemma3", "internvl", "llava_onevision", "qwen4"), "general")
SMALL = "--data.episodes=2", "--data.val_episodes=1", "--data.env.max_turns=3"


def assert_agrees(agent, stock, rollout, atol=1e-4):
    with torch.no_grad():
        expected = torch.cat([stock_log_probs(stock, agent, e, 0.7) for e in rollout.episodes])
    batcher = Batcher.of(agent.actor, 4096, rollout)
    trained = per_token(lambda batch: agent.actor(batch, 0.7)[0], batcher)
    assert_close(sampled_log_probs(rollout), expected, atol=atol, rtol=0)
    assert_close(trained, expected, atol=atol, rtol=0)


@pytest.mark.parametrize("weights", ["full", "lora"])
@pytest.mark.parametrize("name", PATHS)
def test_a_family_trains_resumes_exports_and_agrees_with_stock(folders, tmp_path, name, weights):
    options = [*WEIGHTS[weights], *BRIEF, *SMALL, f"--model.backbone.name={folders[name]}"]
    options += ["--model.backbone.precision=fp32", "--model.actor_lr=1e-3", "--ckpt_path=last"]
    options += ["--warm_start.episodes=1", "--model.backbone.image_size=64"]
    agent = fit(tmp_path / "whole", *options).model
    assert f"the {PATHS[name]} path" in str(agent.spec.plan)
    assert min(curve(tmp_path / "whole", "grad_norm/actor").values()) > 0
    assert max(curve(tmp_path / "whole", "policy/sampler_gap").values()) < 1e-4
    fit(tmp_path / "cut", *options, "--trainer.max_epochs=1")
    fit(tmp_path / "cut", *options)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")

    export([str(tmp_path / "whole"), f"--out={tmp_path / 'out'}"])
    rollout = ragged_rollout(agent, range(3))
    assert [len(episode.turns) for episode in rollout.episodes] == [1, 2, 3]
    assert_agrees(agent, stock_model(tmp_path / "out"), rollout)
    assert (
        load_processor(tmp_path / "out").chat_template == agent.spec.family.processor.chat_template
    )


@pytest.mark.parametrize("name", PATHS)
def test_mixed_pictures_agree_with_stock(folders, name):
    env, own_process = corridor({"images": ["views"]}), SimulatorConfig(workers=0)
    agent = make_agent(folders[name], env, simulators=own_process, max_reply_tokens=4)
    agent.spec.verify(agent.actor, agent.backbone)
    rollout = ragged_rollout(agent)
    assert len({len(turn.observation.images) for turn in rollout.turns()}) > 1
    assert_agrees(agent, stock_model(folders[name]), rollout)


@pytest.mark.parametrize("name", ["qwen3", "smolvlm"])
def test_both_paths_give_the_same_replies_scores_and_gradients(folders, name):
    found = []
    for path in "packed", "general":
        agent = make_agent(folders[name], engine={"path": path})
        assert f"the {path} path" in str(agent.spec.plan)
        rollout, engine = ragged_rollout(agent), agent.policy().engine
        scorer, asked = Scorer(context_of(agent)), [Transition("a", "b"), Transition("a b c", "d")]
        texts = replies(rollout), scorer.write(engine, asked)
        grads = gradients(agent, rollout, targets_for(agent, rollout))
        found.append((texts, [scorer.log_probs(engine, asked), grads]))
    assert found[0][0] == found[1][0]
    assert_close(found[0][1], found[1][1], atol=1e-4, rtol=1e-3)


def test_a_sliding_window_takes_the_general_path_and_is_never_dropped(tmp_path):
    window = {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}
    folder = small_models.qwen(tmp_path, **window)
    agent = make_agent(folder)
    assert_agrees(agent, stock_model(folder), ragged_rollout(agent, range(2)))
    with pytest.raises(UserError, match="takes the general path"):
        make_agent(folder, engine={"path": "packed"})


def test_a_registered_family_is_used_and_start_up_finds_its_mistakes(
    folders, tmp_path, monkeypatch
):
    class WithoutDeepStack(Qwen3VL):
        def text_inputs(self, *arguments):
            return super().text_inputs(*arguments) | {"deepstack_visual_embeds": None}

    class Windowed(Qwen3VL):
        def text_inputs(self, *arguments):
            return super().text_inputs(*arguments) | {"sliding_window": 4}

    monkeypatch.setattr(packed_family, "FAMILIES", {})
    for family, cause in (WithoutDeepStack, "off those of the stock"), (Windowed, "sliding_window"):
        register_family("qwen3_vl", family)
        with pytest.raises(UserError, match=cause):
            fit(
                tmp_path / cause,
                *BRIEF,
                f"--model.backbone.name={folders['qwen3']}",
                "--model.backbone.precision=fp32",
            )


def test_an_installed_package_can_bring_a_family(tmp_path, monkeypatch):
    (package := tmp_path / "mine-1.dist-info").mkdir()
    (package / "METADATA").write_text("Name: mine\nVersion: 1")
    (package / "entry_points.txt").write_text(
        "[rwm_lit.families]\nmy_vl = rwm_lit.models.qwen:Qwen3VL"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(packed_family, "FAMILIES", {})
    assert packed_family.family_of("my_vl") is Qwen3VL


def test_a_model_that_cannot_work_is_refused_before_its_weights_load(
    folders, tmp_path, monkeypatch
):
    monkeypatch.delattr(Source, "_read")
    transformers.LlamaConfig().save_pretrained(tmp_path / "text")
    for name in "quantized", "silent":
        shutil.copytree(folders["gemma3"], tmp_path / name)
    config = json.loads((tmp_path / "quantized/config.json").read_text())
    config["quantization_config"] = {"quant_method": "awq"}
    (tmp_path / "quantized/config.json").write_text(json.dumps(config))
    (tmp_path / "silent/chat_template.jinja").unlink()
    causes = {
        "text": "does not read images",
        "quantized": "not quantized",
        "silent": "chat template",
    }
    for name, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            make_agent(tmp_path / name)


def test_no_import_asks_the_hub_for_code():
    script = (
        "import sys, types\n"
        "asked = sys.modules['kernels'] = types.ModuleType('kernels')\n"
        "asked.get_kernel = lambda *_, **__: sys.exit('asked for a kernel')\n"
        "from rwm_lit.utils.hub_kernels import bitsandbytes\n"
        "assert bitsandbytes().optim and sys.modules['kernels'] is asked"
    )
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
