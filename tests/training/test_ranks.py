"""Two CPU ranks under FSDP give what one rank gives."""

import json
import os
import signal
import subprocess
import sys
from itertools import takewhile

import helpers
import pytest
import torch
from helpers import (
    ROOT,
    WEIGHTS,
    corridor,
    curve,
    events,
    fit,
    free_port,
    load,
    needs_gpu,
    options_for,
)

from rwm_lit.export import export

pytestmark = pytest.mark.scale

# Muon would magnify the rounding by which two ranks' gradients differ from one's.
BRIEF = *helpers.BRIEF, "--warm_start.optimizer=adamw", "--warm_start.lr=1e-5"
ONE_THREAD = os.environ | {"OMP_NUM_THREADS": "1"}
# Seven episodes in mini-batches of three, a row a pass: ranks differ in episodes and passes, and
# one has nothing in the last mini-batch.
UNEVEN = "--data.episodes=7", "--model.ppo.mini_batch=3", "--model.engine.token_budget=1"


def assert_same_within_rounding(found, expected):
    one, other = load(found / "last.ckpt"), load(expected / "last.ckpt")
    assert one["iteration"] == other["iteration"]
    for role in {name.partition(".")[0] for name in one["state_dict"]} - {"reference"}:
        ours, theirs = (moved(state["state_dict"], role) for state in (one, other))
        assert (ours - theirs).norm() < 0.05 * theirs.norm()
    for a, b in zip(one["optimizer_states"], other["optimizer_states"], strict=True):
        assert a["state"].keys() == b["state"].keys()
        ours, theirs = (
            torch.cat([s["exp_avg"].flatten() for _, s in sorted(x["state"].items())])
            for x in (a, b)
        )
        assert (ours - theirs).norm() < 2e-3 * theirs.norm()
    assert scalars(found) == pytest.approx(scalars(expected), rel=2e-3, abs=1e-4)


def moved(weights, role):
    """How far PPO has taken a network's weights from where they started."""
    own = {k.replace(role, "reference", 1): w for k, w in weights.items() if k.startswith(role)}
    return torch.cat([(w - weights.get(name, 0)).flatten() for name, w in own.items()])


def scalars(folder):
    """Validation also runs wherever a run was cut, so only its first and last count."""
    logged, found = events(folder), {}
    for tag in logged.Tags()["scalars"]:
        for event in logged.Scalars(tag):
            if not tag.startswith("time/") and not (tag.startswith("val/") and event.step == 1):
                found[tag, event.step] = event.value
    return found


@pytest.fixture(scope="module")
def runs(tmp_path_factory, folders, smoke_run):
    """For each kind of weights: a run on one rank, and runs that pass through two."""
    root, on_two, then_on_one = tmp_path_factory.mktemp("ranks"), [], []
    for name, preset in WEIGHTS.items():
        args = [*preset, *BRIEF, *UNEVEN, f"--model.backbone.name={folders['qwen']}"]
        args += ["--model.backbone.precision=fp32", "--ckpt_path=last"]
        fit(root / name / "one", *args)
        fit(root / name / "one-two", *args, "--trainer.max_epochs=1")
        on_two += [[root / name / "one-two", *args]]
        on_two += [[root / name / "two-one", *args, "--trainer.max_epochs=1"]]
        then_on_one += [[root / name / "two-one", *args]]
    # Here replies parse, so episodes end early and SCR and the judge take part.
    method = ["--config=conf/smoke.yaml", *UNEVEN, "--trainer.max_epochs=3"]
    method += [f"--ckpt_path={smoke_run.folder / 'last.ckpt'}", "--model.engine.recompute=0.5"]
    fit(root / "method-one", *method)
    on_two += [[root / "method-two", *method]]
    plus = ["--config=conf/plus.yaml", *method, *UNEVEN, "--model.window=2"]
    plus += ["--trainer.max_epochs=4", "--model.ppo.epochs=1", "--data.retry_share=0.5"]
    fit(root / "plus-one", *plus)
    on_two += [[root / "plus-two", *plus]]
    roomy = [x for x in plus if "token_budget" not in x]
    sampling = [
        f"short:{x}" for x in ("validation", "vision", "prefill", "decode", "scr", "lookahead")
    ]
    on_two += [[root / "plus-short", *roomy, *sampling]]
    roomy = [x for x in method if "token_budget" not in x]
    passes = [f"short:{x}" for x in ("reference", "values", "actor", "critic", "backward")]
    on_two += [[root / "method-short", *roomy, *passes]]
    groups = [
        *method,
        "--config=conf/method/gigpo.yaml",
        "--data.episodes=6",
        "--data.group_size=3",
    ]
    fit(root / "groups-one", *groups)
    on_two += [[root / "groups-two", *groups]]
    mixed = [*BRIEF, *UNEVEN, *options_for(corridor({"images": ["views"], "max_turns": 1}))]
    mixed += ["--data.simulators.workers=0", "--model.actor_lr=1e-4"]
    mixed += ["--model.advantages.token_gamma=0.9"]  # or equal rewards would leave only rounding
    fit(root / "mixed-one", *mixed)
    on_two += [[root / "mixed-two", *mixed]]
    for name in "qwen3", "gemma3":
        family = [*mixed, f"--model.backbone.name={folders[name]}", "--trainer.max_epochs=1"]
        family += ["--model.backbone.precision=fp32"]
        fit(root / f"{name}-one", *family)
        on_two += [[root / f"{name}-two", *family]]
    warm = [*BRIEF, f"--model.backbone.name={folders['qwen']}", "--model.backbone.precision=fp32"]
    warm += ["--warm_start.perception_steps=2", "--warm_start.perception_blocks=1"]
    warm += ["--warm_start.episodes=3", "--trainer.max_epochs=0"]
    fit(root / "warm-one", *warm)
    on_two += [[root / "warm-two", *warm]]
    narrow = [*BRIEF, *UNEVEN, f"--model.backbone.name={folders['smolvlm']}", "--ckpt_path=last"]
    narrow += ["--model.backbone.precision=bf16", "--data.val_episodes=1"]
    on_two += [[root / "bf16", *narrow, "--trainer.max_epochs=1"], [root / "bf16", *narrow]]

    todo = json.dumps([[*map(str, args), "--trainer.devices=2"] for args in on_two])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    torchrun += ["--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    subprocess.run(
        [*torchrun, ROOT / "tests/run_fits.py", todo], env=ONE_THREAD, check=True, timeout=900
    )
    for args in then_on_one:
        fit(*args)
    return root


@pytest.mark.parametrize("route", ["one-two", "two-one"])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_a_run_that_changes_its_number_of_ranks_equals_one_that_does_not(runs, weights, route):
    assert_same_within_rounding(runs / weights / route, runs / weights / "one")


def test_the_whole_method_is_the_same_on_two_ranks(runs):
    assert curve(runs / "method-two", "scr/scored")[3] > 0
    assert_same_within_rounding(runs / "method-two", runs / "method-one")


def test_grounding_retries_and_windows_are_the_same_on_two_ranks(runs):
    assert curve(runs / "plus-two", "loss/descriptions")[4] > 0
    assert_same_within_rounding(runs / "plus-two", runs / "plus-one")


def test_groups_that_span_two_ranks_give_the_same_without_a_critic(runs):
    assert len(load(runs / "groups-two/last.ckpt")["optimizer_states"]) == 1
    assert_same_within_rounding(runs / "groups-two", runs / "groups-one")


@pytest.mark.parametrize("name", ["mixed", "qwen3", "gemma3"])
def test_a_rank_that_has_no_pictures_in_a_pass_keeps_step_on_either_path(runs, name):
    assert_same_within_rounding(runs / f"{name}-two", runs / f"{name}-one")


@pytest.mark.parametrize("name", ["method", "plus"])
def test_one_rank_running_out_of_memory_in_each_phase_changes_nothing(runs, name):
    assert_same_within_rounding(runs / f"{name}-short", runs / f"{name}-one")


def test_two_ranks_share_a_warm_start(runs, folders):
    base = helpers.stock_model(folders["qwen"]).state_dict()
    one, two = (load(runs / f"warm-{n}/last.ckpt")["state_dict"] for n in ("one", "two"))
    one, two = (
        torch.cat([(w[f"actor.model.{k}"] - x).flatten() for k, x in base.items()])
        for w in (one, two)
    )
    assert (one - two).norm() < 0.02 * one.norm()


def test_in_bf16_shards_stay_fp32_and_the_sampler_follows_them(runs):
    weights = load(runs / "bf16/last.ckpt")["state_dict"]
    assert {w.dtype for name, w in weights.items() if "reference" not in name} == {torch.float32}
    assert list(gaps := curve(runs / "bf16", "policy/sampler_gap")) == [1, 2]
    assert max(gaps.values()) < 0.05


def test_a_checkpoint_from_two_ranks_exports(runs, tmp_path):
    export([str(runs / "bf16"), f"--out={tmp_path / 'out'}"])  # which checks its own logits
    assert (tmp_path / "out/model.safetensors").is_file()


def command(folder, *args):
    fit = [sys.executable, "-u", "-m", "rwm_lit.fit", "--config=conf/full.yaml", *BRIEF]
    return [*fit, "--trainer.accelerator=cpu", f"--run_dir={folder}", *args]


def test_the_command_starts_its_own_ranks_and_stops_them_all_on_a_signal(tmp_path):
    args = "--trainer.devices=2", "--trainer.strategy=fsdp", "--trainer.max_epochs=9999"
    with subprocess.Popen(
        command(tmp_path, *args), env=ONE_THREAD, stdout=subprocess.PIPE, text=True
    ) as process:
        next(line for line in process.stdout if line.startswith("iteration 2/9999"))
        process.send_signal(signal.SIGTERM)
        rest = process.stdout.read()  # it ends when the other rank has exited too
        assert process.wait(timeout=120) == 143
    assert rest.count("stopped") == 1
    assert load(tmp_path / "last.ckpt")["iteration"] == max(curve(tmp_path, "train/success"))


@pytest.mark.parametrize("accelerator", ["cpu", pytest.param("cuda", marks=needs_gpu)])
def test_the_sharded_code_runs_as_a_single_rank(tmp_path, accelerator):
    args = f"--trainer.accelerator={accelerator}", "--trainer.devices=1", "--warm_start.steps=0"
    subprocess.run(
        command(tmp_path / "fsdp", *args, "--trainer.strategy=fsdp"), env=ONE_THREAD, check=True
    )
    fit(tmp_path / "plain", *BRIEF, *args)
    assert_same_within_rounding(tmp_path / "fsdp", tmp_path / "plain")


def test_two_nodes_as_slurm_starts_them(tmp_path):
    job = {"NTASKS": 2, "NTASKS_PER_NODE": 1, "NNODES": 2, "LOCALID": 0, "JOB_NAME": "fit"}
    shared = ONE_THREAD | {f"SLURM_{name}": str(value) for name, value in job.items()}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    nodes = [
        subprocess.Popen(
            command(tmp_path / "two", "--trainer.num_nodes=2", "--ckpt_path=last"),
            env=shared | {"SLURM_PROCID": node, "SLURM_NODEID": node},
        )
        for node in "01"
    ]
    try:
        assert [node.wait(timeout=300) for node in nodes] == [0, 0]
    finally:
        for node in nodes:
            node.kill()
    fit(tmp_path / "one", *BRIEF)
    assert_same_within_rounding(tmp_path / "two", tmp_path / "one")


def test_two_ranks_train_a_shared_warm_start_and_a_dead_rank_is_one_line(tmp_path):
    job = {"NTASKS": 2, "NTASKS_PER_NODE": 1, "NNODES": 2, "LOCALID": 0, "JOB_NAME": "fit"}
    shared = ONE_THREAD | {f"SLURM_{name}": str(value) for name, value in job.items()}
    shared |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    args = (
        "--trainer.num_nodes=2",
        "--trainer.max_epochs=9999",
        f"--warm_start.shared={tmp_path / 'warm'}",
    )
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    first, second = (
        subprocess.Popen(
            command(tmp_path / "run", *args),
            env=shared | {"SLURM_PROCID": n, "SLURM_NODEID": n},
            **pipes,
        )
        for n in "01"
    )
    try:
        lines = list(takewhile(lambda line: not line.startswith("iteration 2/"), first.stdout))
        assert any(line.startswith("warm start 2/2") for line in lines)
        second.kill()
        error = first.communicate(timeout=120)[1]
    finally:
        first.kill()
        second.kill()
    assert first.returncode == 2
    assert error.splitlines()[-1].startswith("error: another rank has stopped")
    assert "Traceback" not in error
