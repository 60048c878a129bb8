"""Each method and ablation changes what it says, and nothing else."""

import pytest
import torch
from helpers import BRIEF, ROOT, Keep, cli, curve, events, fit, load, snapshot
from torch.testing import assert_close

from rwm_lit.episode import turns_of
from rwm_lit.errors import UserError
from rwm_lit.evaluation.names import method_name
from rwm_lit.setup.settings import Settings
from rwm_lit.trace.formats import FORMATS
from rwm_lit.trace.prompts import Prompts

PLAIN = {"model.advantages.estimator": "token_level", "scr.enabled": False, "judge.enabled": False}
DROPOUT = {"scr.scorer.history": "dropout"}
GROUPS = {"data.group_size": 8}
CHANGES = {
    "base": ("RWM-Base", PLAIN),
    "method/vanilla_ppo": ("Vanilla-PPO", PLAIN | {"model.trace": "answer"}),
    "method/react": ("ReAct-RL", PLAIN | {"model.trace": "react"}),
    "method/vagen_base": ("VAGEN-Base", PLAIN | {"model.trace": "vagen"}),
    "method/vagen_full": ("VAGEN-Full", {"model.trace": "vagen", "scr.enabled": False}),
    "method/grpo": ("GRPO", GROUPS | {"model.advantages.estimator": "grpo"}),
    "method/gigpo": (
        "GiGPO",
        GROUPS | {"model.advantages.estimator": "gigpo", "model.advantages.turn_gamma": 0.95},
    ),
    "ablation/no_scr": ("RWM-Full, no SCR", {"scr.enabled": False}),
    "ablation/no_judge": ("RWM-Full, no judge", {"judge.enabled": False}),
    "ablation/base_with_scr": ("RWM-Base, with SCR", PLAIN | {"scr.enabled": True}),
    "ablation/log_likelihood": ("RWM-Full, log likelihood", {"scr.variant": "log_likelihood"}),
    "ablation/token_match": ("RWM-Full, token match", {"scr.variant": "token_match"}),
    "ablation/generated_scores": ("RWM-Full, generated scores", {"scr.scorer.source": "generated"}),
    "ablation/free_history": ("RWM-Full, free history", {"scr.scorer.history": "free"}),
    **{
        f"ablation/dropout_{p}": (f"RWM-Full, dropout {p}", DROPOUT | {"scr.scorer.dropout": p})
        for p in (0.1, 0.2, 0.5)
    },
    **{f"ablation/alpha_{a}": (f"RWM-Full, alpha {a}", {"scr.alpha": a}) for a in (0.05, 0.1, 0.5)},
}


def settings(*presets):
    return Settings([f"--config=conf/{name}.yaml" for name in ("full", *presets)]).flat


def test_no_preset_is_left_out():
    shipped = [*ROOT.glob("conf/method/*"), *ROOT.glob("conf/ablation/*")]
    assert {f"{path.parent.name}/{path.stem}" for path in shipped} == CHANGES.keys() - {"base"}


@pytest.mark.parametrize("preset", CHANGES)
def test_a_preset_sets_only_its_own_settings(preset):
    name, changes = CHANGES[preset]
    found = settings(preset, "env/frozenlake")
    assert found == settings("env/frozenlake") | changes
    assert method_name(found) == name


@pytest.fixture(scope="module")
def train(tmp_path_factory):
    """One smoke iteration of a preset, from a warm start that they all share."""
    root, done = tmp_path_factory.mktemp("presets"), {}
    shared = f"--warm_start.shared={root / 'warm'}", "--warm_start.episodes=8"
    sizes = "--model.repeat_format=false", "--trainer.max_epochs=1", "--data.val_episodes=1"
    presets = "--config=conf/env/frozenlake.yaml", "--config=conf/smoke.yaml"

    def run(preset):
        if preset not in done:
            options = f"--config=conf/{preset}.yaml", *presets, *shared, *sizes
            done[preset] = (
                fit(root / preset, *options, callbacks=[keep := Keep()]),
                turns_of(keep.rollouts[-1]),
            )
        return done[preset]

    return run


def paid(turns, name):
    return [turn.rewards.get(name) for turn in turns]


@pytest.mark.parametrize("preset", CHANGES)
def test_a_preset_changes_the_rewards_and_the_update_as_it_says(train, preset):
    (run, turns), (full, full_turns), changes = train(preset), train("full"), CHANGES[preset][1]
    tags = events(run.folder).Tags()["scalars"]
    for reward in "scr", "judge":
        assert (f"reward/{reward}" in tags) == changes.get(f"{reward}.enabled", True)
    if not changes.keys() & {"model.trace", *GROUPS}:  # then the first episodes are the same
        assert [turn.reply.ids for turn in turns] == [turn.reply.ids for turn in full_turns]
        ours, theirs = paid(turns, "scr"), paid(full_turns, "scr")
        if alpha := changes.get("scr.alpha"):
            assert ours == pytest.approx([x * alpha / 0.05 for x in theirs])
        elif any(name.startswith(("scr.variant", "scr.scorer")) for name in changes):
            assert ours != pytest.approx(theirs, abs=1e-4)
    same_update = curve(run.folder, "grad_norm/actor") == curve(full.folder, "grad_norm/actor")
    assert same_update == (preset == "ablation/alpha_0.05")  # the task's own


@pytest.mark.parametrize(
    ("preset", "fields"),
    [
        ("method/vanilla_ppo", set()),
        ("method/react", {"reasoning"}),
        ("method/vagen_base", {"belief", "reasoning", "prediction"}),
        ("base", {"belief", "retrospection", "reasoning", "prediction"}),
    ],
)
def test_one_warm_start_teaches_every_format(train, preset, fields):
    run, turns = train(preset)
    traces = [turn.trace for turn in turns if turn.trace.well_formed]
    texts = {k for trace in traces for k, value in vars(trace).items() if isinstance(value, str)}
    assert traces
    assert texts == fields
    references = (
        {k: w for k, w in load(r.folder / "last.ckpt")["state_dict"].items() if "reference" in k}
        for r in (run, train("full")[0])
    )
    assert_close(*references, atol=0, rtol=0)


def test_a_shared_warm_start_is_the_same_read_or_trained_and_only_for_its_own_settings(tmp_path):
    args = *BRIEF, "--trainer.max_epochs=0"
    for name, preset, file in ("a", "full", "x"), ("b", "method/react", "x"), ("c", "base", "y"):
        shared = f"--warm_start.shared={tmp_path / file}"
        fit(tmp_path / name, f"--config=conf/{preset}.yaml", *args, shared)
    first, *others = (load(tmp_path / name / "last.ckpt") for name in "abc")
    assert first["iteration"] == 0
    for other in others:
        assert_close(other["state_dict"], first["state_dict"], atol=0, rtol=0)
    before = (tmp_path / "y").read_bytes()
    with pytest.raises(UserError, match=r"seed_everything is 1, but the warm start .* with 0"):
        fit(tmp_path / "d", *args, shared, "--seed_everything=1")
    assert snapshot(tmp_path)[tmp_path / "y"] == before


def test_a_run_of_no_iterations_continues_as_an_unbroken_one(tmp_path):
    fit(tmp_path / "whole", *BRIEF)
    fit(tmp_path / "cut", *BRIEF, "--trainer.max_epochs=0")
    fit(tmp_path / "cut", *BRIEF, "--ckpt_path=last")
    whole, cut = (load(tmp_path / name / "last.ckpt")["state_dict"] for name in ("whole", "cut"))
    assert all(torch.equal(whole[name], cut[name]) for name in whole)


def test_the_ranks_timeout_can_be_set(tmp_path):
    run = cli(tmp_path, *BRIEF, "--trainer.devices=2", "--model.engine.timeout=7")
    assert run.trainer.strategy._timeout.total_seconds() == 7


def test_a_task_without_pictures_is_told_of_none():
    task = Settings(["--config=examples/words.yaml"]).datamodule.mix.first
    prompts = Prompts(task, FORMATS["rwm"], True)
    assert "An example, for another situation" in prompts.turn(0)
    assert "picture" not in prompts.system + prompts.turn(0)
