import base64
import io
import json
import math
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from chat_server import chat_server
from helpers import BRIEF, WEIGHTS, fit, make_agent, make_runners, reply, roll_out
from PIL import Image
from scipy.stats import binomtest
from torch.testing import assert_close

from rwm_lit.envs.task import split_of
from rwm_lit.episode import Trace
from rwm_lit.errors import UserError
from rwm_lit.evaluate import evaluate
from rwm_lit.evaluation.result import success_interval
from rwm_lit.rewards.scr.filter import FilteredPlayer
from rwm_lit.rollout.batching import Batcher
from rwm_lit.rollout.model_player import ModelPlayer
from rwm_lit.setup.stored import StoredPolicy
from rwm_lit.training.targets import per_token, sampled_log_probs

LAKE = "--config=conf/env/frozenlake.yaml"
SHORT = "--model.sampling.val_max_reply_tokens=48"


@pytest.fixture
def run(tmp_path):
    """The result file and the episodes, as a user reads them."""

    def run(*args):
        evaluate([*map(str, args), f"--out={tmp_path / 'out.json'}"])
        lines = (tmp_path / "out.episodes.jsonl").read_text().splitlines()
        return json.loads((tmp_path / "out.json").read_text()), list(map(json.loads, lines))

    return run


def test_the_default_is_the_papers_protocol_on_test_levels(run):
    result, episodes = run("random", LAKE)
    repeats = Counter(episode["level"] for episode in episodes)
    assert (result["episodes"], len(repeats), set(repeats.values())) == (384, 128, {3})
    assert {split_of(level.replace("S", "F")) for level in repeats} == {"test"}
    assert (result["protocol"]["temperature"], result["protocol"]["max_reply_tokens"]) == (1, 1024)
    assert result["success"] == pytest.approx(np.mean([e["success"] for e in episodes]))
    low, high = result["success_interval"]
    assert low < result["yardsticks"]["random_floor"] < high
    assert "belief_accuracy" not in result["metrics"]


def test_the_solver_reaches_the_ceiling_by_shortest_ways(run):
    result, episodes = run("solver", "--episodes=10")
    assert result["success"] == result["yardsticks"]["solver_ceiling"] == 1
    assert result["metrics"]["progress_actions"] == 1
    assert [len(e["turns"]) for e in episodes] == [e["shortest_solution"] for e in episodes]


def test_a_run_trained_on_standard_is_tested_on_hard(run, smoke_run):
    result, episodes = run(smoke_run.folder, "--config=conf/env/sokoban_hard.yaml", "--episodes=5")
    assert {len(episode["level"].splitlines()) for episode in episodes} == {8}
    assert (result["name"], result["iteration"]) == ("RWM-Full", 2)
    assert result["settings"]["data.env.name"] == "sokoban"
    assert result["protocol"]["max_reply_tokens"] == 1024  # and not the run's own 64
    assert result["metrics"]["valid_actions"] > 0.5
    assert [step for step, _ in result["curve"]] == [0, 2]


def test_an_evaluation_repeats_exactly_and_never_overwrites_another(smoke_run, tmp_path):
    folder = shutil.copytree(smoke_run.folder, tmp_path / "run")
    first, again, _ = (evaluate([str(folder), SHORT, f"--episodes={n}"]) for n in (3, 3, 4))
    assert first == again == evaluate([f"{folder}/", "--episodes=3", SHORT])
    assert len(list(folder.glob("evaluations/*.json"))) == 2
    assert evaluate([str(folder), SHORT, "--episodes=1", "--seed_everything=5"]).seed == 0


@pytest.mark.parametrize("model", ["tiny", "qwen"])
@pytest.mark.parametrize("weights", WEIGHTS)
def test_a_loaded_policy_is_the_trained_one(folders, tmp_path, weights, model):
    name = f"--model.backbone.name={folders[model]}"
    agent = fit(tmp_path, *WEIGHTS[weights], *BRIEF, name, "--model.actor_lr=1e-2").model
    policy = StoredPolicy.open(str(tmp_path))
    loaded = ModelPlayer(policy.load()[1].engine, 0.7, 6).roll_out(make_runners(agent, [0, 1]))
    assert torch.equal(
        sampled_log_probs(loaded), sampled_log_probs(roll_out(agent, make_runners(agent, [0, 1])))
    )


def test_a_model_folder_is_a_policy(run, folders):
    result, _ = run(folders["smolvlm"], "--model.sampling.val_max_reply_tokens=3", "--episodes=2")
    assert (result["success"], result["iteration"], result["metrics"]["valid_actions"]) == (
        0,
        None,
        0,
    )


def test_a_model_behind_an_endpoint_sees_the_conversation_and_its_images(run):
    with chat_server(lambda _: reply("Left")) as server:
        result, episodes = run(
            "endpoint:some/model", LAKE, f"--base_url={server.url}", "--episodes=6"
        )
        calls = len(server.requests)
        server.answer = lambda _: 400
        with pytest.raises(UserError, match=r"kept failing \(BadRequestError 400\)"):
            run("endpoint:some/model", f"--base_url={server.url}", "--episodes=2")
    assert result["name"] == server.requests[0]["model"] == "some/model"
    assert result["metrics"]["calls"] == calls == sum(len(e["turns"]) for e in episodes)
    longest = server.requests[calls - 1]
    assert (longest["temperature"], longest["top_p"], longest["max_completion_tokens"]) == (
        1,
        1,
        1024,
    )
    assert [m["role"] for m in longest["messages"]] == [
        "system",
        *["user", "assistant"] * 3,
        "user",
    ]
    url = longest["messages"][-1]["content"][0]["image_url"]["url"]
    assert url in {turn["frame"] for episode in episodes for turn in episode["turns"]}
    assert Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).size == (256, 256)


def body(content, finish_reason="stop"):
    choice = {"message": {"content": content}, "finish_reason": finish_reason}
    return json.dumps({"choices": [choice]}).encode()


def test_an_endpoints_options_are_in_its_result(run):
    with chat_server(lambda _: reply()) as server:
        options = f"--base_url={server.url}", '--options={"reasoning_effort": "high"}'
        result, _ = run("endpoint:x", LAKE, *options, "--episodes=1")
    assert result["settings"]["options"] == {"reasoning_effort": "high"}


@pytest.mark.parametrize(
    ("answer", "cause"),
    [(body(None), "no content"), (body("<think>", "error"), "finish_reason error")],
)
def test_a_turn_that_the_service_lost_is_no_failure_of_the_model(run, answer, cause):
    with chat_server(lambda _: answer) as server, pytest.raises(UserError, match=cause):
        run("endpoint:x", LAKE, f"--base_url={server.url}", "--episodes=2")


@pytest.mark.parametrize(
    ("answer", "valid", "truncated"),
    [(body([{"type": "text", "text": reply()}]), 1, 0), (body(None, "length"), 0, 1)],
)
def test_a_reply_in_parts_or_spent_on_hidden_thoughts_counts(run, answer, valid, truncated):
    with chat_server(lambda _: answer) as server:
        metrics = run("endpoint:x", LAKE, f"--base_url={server.url}", "--episodes=2")[0]["metrics"]
    assert (metrics["valid_actions"], metrics["truncation_rate"]) == (valid, truncated)


@pytest.mark.parametrize(
    ("args", "cause"),
    [
        (["random", "--episodes=0"], "0 is not from 1"),
        (["random", "--filter=0.1"], "needs a local model"),
        (["random", "--model.actor_lrr=1"], "unknown setting"),
        (["random", "--out=result.txt"], "must name a .json file"),
        (["random", "--temperature", "0.5"], "use --model.sampling.val_temperature"),
        (["{run}", "--ckpt_path=best.ckpt"], "use the checkpoint as the policy"),
        (["{run}", "--config=conf/method/react.yaml"], "model.trace is 'react'"),
        (["endpoint:x", "--base_url=http://localhost:PORT/v1"], "base_url must be"),
        (["missing.ckpt"], "no checkpoint file"),
        (["./missing"], "no model folder"),
        (["{run}", "--config=conf/model/qwen_lora.yaml"], "model.backbone.name is 'Qwen"),
    ],
)
def test_bad_input(smoke_run, tmp_path, monkeypatch, args, cause):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=cause):
        evaluate([arg.format(run=smoke_run.folder) for arg in args])


def test_without_repeats_or_with_identical_ones_the_interval_is_wilsons():
    outcomes = [True] * 30 + [False] * 10
    wilson = binomtest(30, 40).proportion_ci(method="wilson")
    assert success_interval([[x] for x in outcomes]) == pytest.approx(wilson)
    assert success_interval([[x] * 10 for x in outcomes]) == pytest.approx(wilson)


@pytest.mark.parametrize("spread", [0.1, 1, 50])
def test_the_interval_covers_the_truth_however_alike_the_repeats_are(spread):
    rng = np.random.default_rng(0)
    chances = rng.beta(3 * spread, spread, size=(1000, 64, 1))
    intervals = [success_interval(x.tolist()) for x in rng.random((1000, 64, 5)) < chances]
    assert np.mean([low <= 0.75 <= high for low, high in intervals]) == pytest.approx(
        0.95, abs=0.02
    )


def text_scores(scorer, engine, transitions):
    """Sure of the executed action exactly as far as the belief, a number, says."""
    margins = torch.tensor([float(t.before) for t in transitions], dtype=torch.float64)
    return torch.stack([1 + margins, 1 - margins], dim=1).log()


def worth(written):
    return sum(written.ids) % 10 / 10


@pytest.mark.parametrize("threshold", [-1, 0.45, 1])
def test_the_filter_keeps_the_first_reply_that_passes_or_else_the_best(threshold, monkeypatch):
    monkeypatch.setattr("rwm_lit.rewards.scr.scorer.Scorer.log_probs", text_scores)
    agent = make_agent(max_reply_tokens=5)
    agent.actor.ban[agent.spec.chat.end_id] = 5.0
    runners, drawn = make_runners(agent, range(6)), {}
    for runner in runners:
        runner.parse = lambda r: Trace(str(worth(r)), None, None, "next", 0, True)
        runner.act = lambda action: None
    review, sample = FilteredPlayer(threshold, 3, agent.policy().engine, 0.7, 5), ModelPlayer.sample

    def noted(player, conversations, rows):
        replies = sample(player, conversations, rows)
        for row, written in replies.items():
            drawn.setdefault((row, len(rows[row].episode.turns)), []).append(written)
        return replies

    monkeypatch.setattr(ModelPlayer, "sample", noted)
    rollout = review.roll_out(runners)
    for (index, turn), replies in drawn.items():
        assert rollout.episodes[index].turns[turn].reply is max(replies, key=worth)
        assert all(worth(earlier) < threshold for earlier in replies[:-1])
        assert len(replies) == 4 or worth(replies[-1]) >= threshold
    assert review.resamples == sum(map(len, drawn.values())) - 24
    assert (review.resamples > 0) == (threshold > 0)
    # Rejected replies leave nothing in the cache.
    trainers = per_token(lambda b: agent.actor(b, 0.7)[0], Batcher.of(agent.actor, 4096, rollout))
    assert_close(sampled_log_probs(rollout), trainers, atol=1e-4, rtol=0)


def test_the_filter_through_the_command(run, smoke_run):
    result, _ = run(smoke_run.folder, SHORT, "--episodes=4", "--filter=1", "--max_resamples=2")
    assert result["name"] == "RWM-Full, filter 1"
    assert 0 < result["metrics"]["resamples"] <= 2
    assert math.isfinite(result["success"])
