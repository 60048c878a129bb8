"""Whole runs, through the command's own code."""

import gc
import itertools
import math
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest
import torch
import yaml
from helpers import BRIEF, ROOT, assert_same_run, cli, curve, events, fit, load, reply, snapshot
from lightning import Callback
from lightning.pytorch.callbacks import Checkpoint

from rwm_lit.episode import Reply
from rwm_lit.errors import UserError
from rwm_lit.evaluation.names import method_name
from rwm_lit.inference import packed
from rwm_lit.rollout.batching import Rollout
from rwm_lit.setup.settings import Settings
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.training.callbacks import saturation

TAGS = """
    train/success val/success val/belief_accuracy val/random_floor val/solver_ceiling
    reward/success reward/format reward/step reward/judge reward/scr reward/total
    scr/mean scr/saturation scr/accuracy scr/identical_beliefs judge/parse_rate
    scr/candidate_probability
    action/valid action/effective action/progress loss/policy loss/value lr/actor
    policy/entropy policy/kl policy/clip_fraction policy/sampler_gap critic/explained_variance
    grad_norm/actor grad_norm/critic train/format_rate train/truncation_rate
    time/iteration time/vision time/decode time/scr time/actor_update
"""


class Each(Callback):
    """Calls `before(agent, rollout)` ahead of each update."""

    def __init__(self, before):
        self.before = before

    def on_train_batch_start(self, trainer, agent, rollout, _):
        self.before(agent, rollout)


def test_a_run_logs_every_tag_at_the_ppo_iteration(smoke_run):
    logged = events(smoke_run.folder)
    assert set(TAGS.split()) <= set(logged.Tags()["scalars"])
    assert list(curve(smoke_run.folder, "train/success")) == [1, 2]
    assert list(curve(smoke_run.folder, "val/success")) == [0, 2]
    assert logged.Tags()["histograms"] == ["scr/histogram"]
    assert "episode/0" in logged.Tags()["images"]
    assert {"episode/0/text_summary", "custom_scalars__config__"} <= set(logged.Tags()["tensors"])


def test_the_docs_explain_every_tag(smoke_run):
    page = (ROOT / "docs/metrics.md").read_text()
    for tag in events(smoke_run.folder).Tags()["scalars"]:
        assert f"`{tag}`" in page or f"`{tag.partition('/')[2]}`" in page, tag


def test_the_smoke_preset_keeps_the_method_alive(smoke_run):
    histogram = events(smoke_run.folder).Histograms("scr/histogram")[0].histogram_value
    assert histogram.min < histogram.max
    assert curve(smoke_run.folder, "action/valid")[1] > 0.5
    assert curve(smoke_run.folder, "reward/judge")[1] > 0


def test_rollouts_are_never_stale_and_the_reference_starts_from_the_warm_start(smoke_run):
    assert max(curve(smoke_run.folder, "policy/sampler_gap").values()) < 1e-5
    assert abs(curve(smoke_run.folder, "policy/kl")[1]) < 1e-6


def test_the_folder_records_a_config_that_resumes_it(smoke_run):
    folder = smoke_run.folder
    assert f"torch=={torch.__version__}".split("+")[0] in (folder / "versions.txt").read_text()
    assert yaml.safe_load((folder / "config.yaml").read_text())["model"]["actor_lr"] == 1e-6
    before = snapshot(folder)
    again = FitCLI([f"--config={folder / 'config.yaml'}", "--ckpt_path=last"])
    again.fit()
    assert again.start.iteration == 2
    assert snapshot(folder) == before
    assert load(folder / "last.ckpt")["format_version"] == 2


@pytest.mark.parametrize("recorded", ["null", "the original, as format 1 had it"])
def test_a_copy_of_a_run_resumes_from_its_own_config_and_leaves_the_original(tmp_path, recorded):
    fit(original := tmp_path / "run", *BRIEF, "--trainer.max_epochs=1")
    config, before = (
        shutil.copytree(original, tmp_path / "copy") / "config.yaml",
        snapshot(original),
    )
    if recorded != "null":
        config.write_text(config.read_text().replace("run_dir: null", f"run_dir: {original}"))
    FitCLI([f"--config={config}", "--ckpt_path=last", "--trainer.max_epochs=2"]).fit()
    assert snapshot(original) == before
    assert load(tmp_path / "copy/last.ckpt")["iteration"] == 2


def test_a_runs_config_never_leads_another_run_into_its_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit("run", *BRIEF, "--trainer.max_epochs=0", "--ckpt_path=last")
    (tmp_path / "mine.yaml").write_text("extends: run/config.yaml")
    extended = FitCLI(["--config=mine.yaml"])
    assert (str(extended.folder), extended.start) == ("checkpoints/mine-seed0", None)
    assert str(FitCLI(["--run_dir", "new", "--config=run/config.yaml"]).folder) == "new"
    assert FitCLI(["--ckpt_path=last", "--config=run/config.yaml"]).start.iteration == 0
    with pytest.raises(UserError, match="continue it with --ckpt_path last"):
        FitCLI(["--config=run/config.yaml"])


def test_four_iterations_equal_two_and_a_resume_of_two(smoke_run, tmp_path):
    four = "--config=conf/smoke.yaml", "--trainer.max_epochs=4"
    fit(tmp_path / "whole", *four)
    resumed = shutil.copytree(smoke_run.folder, tmp_path / "resumed")
    played = []
    fit(
        resumed,
        *four,
        "--ckpt_path=last",
        callbacks=[Each(lambda a, _: played.append(a.iteration))],
    )
    assert played == [2, 3]
    assert_same_run(tmp_path / "whole", resumed)
    for tag in "val/success", "val/belief_score", "scr/mean":
        assert curve(tmp_path / "whole", tag) == curve(resumed, tag)


@pytest.mark.parametrize("model", ["qwen", "smolvlm"])
def test_a_lora_run_resumes_exactly_from_adapters_alone(folders, tmp_path, model):
    args = (
        "--config=conf/model/qwen_lora.yaml",
        *BRIEF,
        f"--model.backbone.name={folders[model]}",
        "--ckpt_path=last",
    )
    fit(tmp_path / "whole", *args)
    fit(tmp_path / "resumed", *args, "--trainer.max_epochs=1")
    fit(tmp_path / "resumed", *args)
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    weights = load(tmp_path / "whole/last.ckpt")["state_dict"]
    assert all("lora_" in name or "critic.head" in name for name in weights)
    assert all(w.any() for name, w in weights.items() if name.startswith("reference"))


@pytest.mark.parametrize("every", [1, 10])
def test_a_crashed_run_resumes_to_the_same_weights_and_one_curve(tmp_path, every):
    def crash(agent, _):
        if agent.iteration == 3:
            raise MemoryError

    args = *BRIEF, "--trainer.max_epochs=4", f"--checkpoint_every={every}", "--ckpt_path=last"
    fit(tmp_path / "whole", *args)
    with pytest.raises(MemoryError):
        fit(tmp_path / "crashed", *args, callbacks=[Each(crash)])
    assert load(tmp_path / "crashed/last.ckpt")["iteration"] == (3 if every == 1 else 0)
    fit(tmp_path / "crashed", *args)
    assert_same_run(tmp_path / "whole", tmp_path / "crashed")
    assert [e.step for e in events(tmp_path / "crashed").Scalars("loss/value")] == [1, 2, 3, 4]
    assert sorted(p.name for p in (tmp_path / "crashed").glob("*.ckpt*")) == [
        "best.ckpt",
        "last.ckpt",
    ]


def test_a_new_learning_rate_takes_effect_on_resume_and_is_recorded(tmp_path, caplog):
    caplog.set_level("INFO", "rwm_lit")
    fit(tmp_path, *BRIEF, "--trainer.max_epochs=1")
    fit(tmp_path, *BRIEF, "--ckpt_path=last", "--model.actor_lr=3e-4")
    assert curve(tmp_path, "lr/actor") == pytest.approx({1: 1e-6, 2: 3e-4})
    assert load(tmp_path / "last.ckpt")["optimizer_states"][0]["param_groups"][0]["lr"] == 3e-4
    assert "model.actor_lr from 1e-06 to 0.0003" in caplog.text
    recorded = [yaml.safe_load(p.read_text()) for p in sorted(tmp_path.glob("config*.yaml"))]
    assert [config["model"]["actor_lr"] for config in recorded] == [1e-6, 3e-4]


def test_learning_rates_fall_in_a_line(tmp_path):
    decay = "--model.ppo.final_lr_share=0.2", "--model.ppo.decay_iterations=2"
    fit(tmp_path, *BRIEF, *decay, "--model.ppo.steady_iterations=1", "--trainer.max_epochs=5")
    assert list(curve(tmp_path, "lr/critic").values()) == pytest.approx(
        [1e-5, 1e-5, 6e-6, 2e-6, 2e-6]
    )


def test_the_best_checkpoint_is_the_best_validations(tmp_path, monkeypatch):
    from rwm_lit.training.callbacks import validation

    scores, metrics = iter([0.2, 0.6, 0.4]), validation.episode_metrics
    monkeypatch.setattr(
        validation, "episode_metrics", lambda *args: metrics(*args) | {"success": next(scores)}
    )
    fit(tmp_path, *BRIEF, "--trainer.check_val_every_n_epoch=1")
    assert [load(tmp_path / name)["iteration"] for name in ("best.ckpt", "last.ckpt")] == [1, 2]


def test_a_failed_save_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def fill_the_disk(_, file):
        file.write(b"half")
        raise OSError(28, "No space left on device")

    fit(tmp_path, *BRIEF, "--trainer.max_epochs=1")
    monkeypatch.setattr(torch, "save", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        fit(tmp_path, *BRIEF, "--ckpt_path=last")
    assert load(tmp_path / "last.ckpt")["iteration"] == 1


def poison(from_iteration, until=math.inf):
    def before(agent, rollout):
        if from_iteration <= agent.iteration < until:
            rollout.episodes[0].turns[0].reply.log_probs[0] = math.nan

    return Each(before)


def test_a_non_finite_update_is_skipped(tmp_path):
    fit(tmp_path, *BRIEF, "--model.ppo.mini_batch=2", callbacks=[poison(0, until=1)])
    assert curve(tmp_path, "skipped/actor") == {1: 1, 2: 0}
    assert all(w.isfinite().all() for w in load(tmp_path / "last.ckpt")["state_dict"].values())


def test_repeated_non_finite_updates_stop_the_run_with_a_good_checkpoint(tmp_path):
    with pytest.raises(UserError, match="not finite in 3 iterations"):
        fit(
            tmp_path,
            *BRIEF,
            "--trainer.max_epochs=9",
            "--checkpoint_every=1",
            callbacks=[poison(1)],
        )
    assert all(w.isfinite().all() for w in load(tmp_path / "last.ckpt")["state_dict"].values())


def test_no_reply_crashes_a_run(tmp_path, monkeypatch):
    texts = itertools.cycle(
        [
            "",
            "<|image_pad|><|im_end|>",
            "<answer>Up</answer>" * 20,
            "</answer><answer>",
            "\x00\ufffd\U0001f600{0}%s\\",
            reply("Left", "<|vision_start|><|image_pad|>", "\ue001"),
            reply("Right", "hole " * 100, "the the of"),
        ]
    )

    def sample(actor, chat, context, hidden, uniforms, temperature):
        written = [chat.reply(next(texts)) for _ in uniforms]
        written[0] = [chat.reply("é")[0]]  # half a character, cut at the limit
        return [
            Reply(ids, [-1.0] * len(ids), chat.decode(ids), ids[-1] != chat.end_id)
            for ids in written
        ]

    monkeypatch.setattr(packed, "sample", sample)
    fit(tmp_path, *BRIEF)
    assert 0 < curve(tmp_path, "action/valid")[2] < 1
    assert curve(tmp_path, "scr/scored")[2] > 0
    assert all(map(math.isfinite, curve(tmp_path, "loss/policy").values()))


def test_one_episode_of_one_token_trains(tmp_path):
    fit(
        tmp_path,
        *BRIEF,
        "--data.episodes=1",
        "--data.env.max_turns=1",
        "--model.sampling.max_reply_tokens=1",
    )
    assert curve(tmp_path, "skipped/actor") == {1: 0, 2: 0}


def test_old_rollouts_and_tensors_are_let_go(tmp_path):
    alive = []

    def count(*_):
        gc.collect()
        if not alive:
            gc.freeze()  # what other tests left behind is slow to go through
        kinds = [type(thing) for thing in gc.get_objects()]
        alive.append((kinds.count(Rollout), kinds.count(torch.Tensor)))

    fit(
        tmp_path,
        *BRIEF,
        "--trainer.max_epochs=6",
        "--trainer.check_val_every_n_epoch=1",
        callbacks=[Each(count)],
    )
    gc.unfreeze()
    assert alive[-1] == alive[2]


def test_the_saturation_warning_names_alpha_once(smoke_run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(saturation, "saturates_while_stalling", lambda *_: True)
    start = f"--ckpt_path={smoke_run.folder / 'last.ckpt'}"
    fit(tmp_path, "--config=conf/smoke.yaml", start, "--trainer.max_epochs=4")
    assert caplog.text.count("scr.alpha") == 1


def test_a_branch_has_its_own_first_validation_and_best_checkpoint(smoke_run, tmp_path):
    start = f"--ckpt_path={smoke_run.folder / 'last.ckpt'}"
    fit(tmp_path, "--config=conf/smoke.yaml", start, "--trainer.max_epochs=3")
    assert list(curve(tmp_path, "val/success")) == [2, 3]
    assert load(tmp_path / "best.ckpt")["iteration"] >= 2


@pytest.mark.parametrize("preset", ["plus", "quickstart", "pretrained"])
def test_the_quickstarts_are_plus(preset):
    assert method_name(Settings([f"--config=conf/{preset}.yaml"]).flat) == "RWM-Plus"


def test_the_command_reports_progress_and_on_sigterm_saves_and_does_not_claim_success(tmp_path):
    command = [sys.executable, "-u", "-m", "rwm_lit.fit", "--config=conf/full.yaml", *BRIEF]
    command += ["--trainer.max_epochs=9999", "--checkpoint_every=9999"]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True
    ) as process:
        line = next(line for line in process.stdout if line.startswith("iteration 2/9999"))
        process.send_signal(signal.SIGTERM)
        assert process.wait(timeout=120) == 143
    assert "val/success" in line
    assert "left" in line
    folder = tmp_path / "checkpoints/full-smoke-seed0"
    assert yaml.safe_load((folder / "config.yaml").read_text())["run_dir"] is None
    assert load(folder / "last.ckpt")["iteration"] == max(curve(folder, "train/success"))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1])
@pytest.mark.parametrize(("after_the_check", "saved"), [(False, 1), (True, 2)])
def test_a_signal_at_any_moment_saves_every_finished_iteration(
    tmp_path, number, after_the_check, saved
):
    class Signaller(Callback):
        def on_train_epoch_end(self, trainer, agent):
            if agent.iteration == 1:
                signal.raise_signal(number)

    class LateSignaller(Signaller, Checkpoint):  # Lightning calls these last
        pass

    run = cli(tmp_path, *BRIEF, "--trainer.max_epochs=9")
    run.trainer.callbacks.append(LateSignaller() if after_the_check else Signaller())
    handler = signal.getsignal(number)
    with pytest.raises(SystemExit) as stop:
        run.fit()
    assert stop.value.code == 128 + number
    assert load(tmp_path / "last.ckpt")["iteration"] == saved == run.model.iteration
    assert signal.getsignal(number) == handler


PRESETS = sorted(  # test_presets.py trains the methods and ablations
    str(path.relative_to(ROOT))
    for path in ROOT.glob("conf/**/*.yaml")
    if not {path.stem, path.parent.name} & {"smoke", "method", "ablation"}
    and not path.stem.startswith(("rooms", "thor", "maniskill"))  # those have their own tests
)


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains(tmp_path, preset):
    run = fit(tmp_path, f"--config={preset}", *BRIEF[:-1], "--trainer.max_epochs=1")
    assert curve(tmp_path, "grad_norm/actor")[1] > 0
    assert ("reward/scr" in events(tmp_path).Tags()["scalars"]) == (preset != "conf/base.yaml")
    assert bool(run.model.backbone.lora_rank) == bool(re.search("lora|smolvlm|pretrained", preset))


def test_the_full_preset_is_the_papers_setting(tmp_path):
    agent = (run := cli(tmp_path, "--model.backbone.name=tiny")).model
    assert agent.rates == {"actor": 1e-6, "critic": 1e-5}
    assert (agent.repeat_format, agent.backbone.train_vision, agent.backbone.image_size) == (
        True,
        True,
        504,
    )
    assert (agent.advantages.estimator, [r.name for r in run.rewards]) == (
        "bi_level",
        ["scr", "judge"],
    )
