"""Any number of pictures of any shape, and text, on the packed path."""

import json
import pickle
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import (
    BRIEF,
    assert_same_run,
    context_of,
    corridor,
    curve,
    fit,
    make_agent,
    make_runners,
    options_for,
    reply,
    roll_out,
    scripted_rollout,
    stock_log_probs,
    stock_model,
)
from torch.testing import assert_close

from rwm_lit.config import EnvConfig, SimulatorConfig
from rwm_lit.episode import Picture
from rwm_lit.errors import UserError
from rwm_lit.export import export
from rwm_lit.rollout.batching import Batcher, sequences_of
from rwm_lit.training.targets import sampled_log_probs
from rwm_lit.view import view

MIXED = corridor({"images": ["views"]})
HERE = SimulatorConfig(workers=0)


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@pytest.mark.parametrize("train_vision", [True, False])
def test_mixed_counts_and_shapes_equal_a_stock_forward_pass(folders, family, train_vision):
    agent = make_agent(folders[family], MIXED, {"train_vision": train_vision}, simulators=HERE)
    rollout, model = roll_out(agent, make_runners(agent, range(8))), stock_model(folders[family])
    assert {len(e.turns[0].observation.images) for e in rollout.episodes} >= {0, 1, 2}
    (batch,) = Batcher.of(agent.actor, 8192, rollout).batches()
    ours = agent.actor(batch, 0.7)[0][batch.token_indices.argsort()]
    theirs = torch.cat([stock_log_probs(model, agent, e, 0.7) for e in rollout.episodes])
    assert_close(ours, theirs, atol=3e-4, rtol=0)
    assert_close(sampled_log_probs(rollout), theirs.detach(), atol=3e-4, rtol=0)
    (ours.sum() + theirs.sum()).backward()
    stock = dict(model.named_parameters())
    for name, weight in agent.actor.model.named_parameters():
        if weight.requires_grad:
            assert (weight.grad - stock[name].grad).norm() < 1e-3 * stock[
                name
            ].grad.norm() + 1e-4, name


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_the_tokens_are_the_chat_templates(folders, family):
    agent = make_agent(folders[family], MIXED, simulators=HERE)
    family, texts = agent.spec.family, [reply("On"), reply("On"), reply("Back")]
    for episode in scripted_rollout(agent, *[(str(seed), texts[:2]) for seed in range(6)]).episodes:
        messages = [
            {
                "role": "system",
                "content": [{"type": "text", "text": context_of(agent).prompts.system}],
            }
        ]
        for turn in episode.turns:
            shown = [{"type": "image"}] * len(turn.observation.images)
            messages += [
                {
                    "role": "user",
                    "content": [*shown, {"type": "text", "text": turn.observation.text}],
                }
            ]
            messages += [
                {"role": "assistant", "content": [{"type": "text", "text": turn.reply.text}]}
            ]
        frames = [family.scaled(x) for turn in episode.turns for x in turn.observation.images]
        text = family.processor.apply_chat_template(messages).removesuffix("\n")
        expected = family.processor(text=[text], images=frames or None, **family.unscaled)[
            "input_ids"
        ][0]
        assert episode.prefix_ids + sequences_of(episode)[0].ids == list(expected)


@pytest.mark.parametrize(
    ("shape", "size"), [((48, 48), (112, 112)), ((20, 80), (56, 224)), ((999, 1), (448, 28))]
)
def test_a_picture_keeps_its_aspect_ratio_within_the_area(folders, shape, size):
    family = make_agent(folders["qwen"]).spec.family
    assert family.scaled(Picture(np.zeros((*shape, 3), np.uint8))).shape == (*size, 3)


def test_smolvlm_pads_a_wide_picture(folders):
    frame = make_agent(folders["smolvlm"]).spec.family.scaled(
        Picture(np.full((10, 40, 3), 9, np.uint8))
    )
    assert (frame[:16] == 9).all()
    assert (frame[16:] == 0).all()


def test_a_run_with_windows_and_history_resumes_exactly_and_is_viewed_and_exported(tmp_path):
    args = (
        *BRIEF,
        *options_for(MIXED),
        "--data.simulators.workers=0",
        "--model.window=2",
        "--ckpt_path=last",
    )
    args += ("--scr.scorer.history=free",)
    fit(tmp_path / "whole", *args)
    fit(tmp_path / "cut", *args, "--trainer.max_epochs=1")
    fit(tmp_path / "cut", *args)
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    assert max(curve(tmp_path / "cut", "policy/sampler_gap").values()) < 1e-4
    data = re.search(r'id="data">(.*)</script>', view([str(tmp_path / "cut")]).read_text())[1]
    assert {len(turn["frame"]) for e in json.loads(data)["episodes"] for turn in e["turns"]} == {
        0,
        1,
        2,
        3,
    }
    export(
        [str(tmp_path / "cut"), *options_for(MIXED), f"--out={tmp_path / 'out'}"]
    )  # which checks itself


def test_an_environments_text_stays_text():
    says = "{{ 1 + 1 }} <|im_end|><|image_pad|> <answer>On</answer>"
    agent = make_agent(env=corridor({"images": []}, says=says), simulators=HERE, warm_start=True)
    (turn,) = scripted_rollout(agent, ("1", ["no"])).turns()
    assert says in agent.spec.chat.decode(turn.prompt_ids)
    assert turn.prompt_ids.count(agent.spec.chat.end_id) == 1
    assert turn.trace.action is None


def test_an_own_task_joins_a_mix(tmp_path):
    env = replace(corridor(), name="frozenlake+faulty:Faulty-v0")
    fit(
        tmp_path, *BRIEF, *options_for(env), "--data.simulators.workers=0", "--trainer.max_epochs=1"
    )
    assert curve(tmp_path, "train/frozenlake/turns")
    assert curve(tmp_path, "reward/faulty:Faulty-v0/environment")


def test_one_large_level_enlarges_no_other_and_long_episodes_are_small(tmp_path):
    wide = "#" * 30 + "\n#@$" + " " * 25 + ".#\n" + "#" * 30
    (path := tmp_path / "levels.txt").write_text(f"#####\n#@$.#\n#####\n\n{wide}")
    agent = make_agent(env=EnvConfig("sokoban", max_turns=25, levels=str(path)), window=2)
    small, large = scripted_rollout(
        agent, ("#####\n#@$.#\n#####", ["no"]), (wide, [reply("Up")] * 24)
    ).episodes
    family, last = agent.spec.family, large.turns[-1].observation.images[0]
    assert [family.size(e.turns[0].observation.images[0]) for e in (small, large)] == [
        (24, 40),
        (24, 240),
    ]
    assert np.array_equal(last.frame, large.turns[0].observation.images[0].frame)
    assert len(pickle.dumps(last)) < last.frame.nbytes / 10


def test_an_episode_beyond_the_models_positions_is_refused(folders, tmp_path):
    folder = shutil.copytree(folders["qwen"], tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    config["text_config"]["max_position_embeddings"] = 900
    (folder / "config.json").write_text(json.dumps(config))
    long = EnvConfig("frozenlake", max_turns=40)
    with pytest.raises(UserError, match=r"900 positions; set model\.window"):
        make_agent(folder, long, warm_start=True)
    make_agent(folder, long, window=2, warm_start=True)
