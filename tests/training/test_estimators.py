"""The estimators that need no critic, and credit by field."""

import pytest
import torch
from helpers import (
    BRIEF,
    Keep,
    assert_same_run,
    curve,
    events,
    fit,
    load,
    make_agent,
    reply,
    scripted_rollout,
)
from torch.testing import assert_close

from rwm_lit.algo import advantages
from rwm_lit.config import AdvantageConfig
from rwm_lit.errors import UserError
from rwm_lit.training import belief_values
from rwm_lit.training.belief_values import BeliefValues
from rwm_lit.training.credit import HOLD
from rwm_lit.training.targets import Estimates, compute_targets

OPEN = "SFFF\nFFFF\nFFFF\nFFFG"
NEAR = "SGFF\nHFFF\nFFFF\nFFFF"
# Three episodes of one level, and two of another that end alike.
REWARDS = torch.tensor([[10.0, 0], [-1, 10], [-1, -1], [0.1, 0.2], [0.1, 0.2]])
PLAYED = REWARDS != 0
LEVELS = torch.tensor([0, 0, 0, 1, 1])
PRESETS = {
    "grpo": ["--config=conf/method/grpo.yaml", "--data.group_size=4"],
    "gigpo": ["--config=conf/method/gigpo.yaml", "--data.group_size=4"],
    "belief": [
        "--model.advantages.estimator=belief",
        "--model.advantages.by_field=true",
        "--model.advantages.lookahead=5",
    ],
}


def test_grpo_worked_example():
    # Returns 10, 9 and -2: a mean of 17/3, and a standard deviation of 6.6583.
    expected = [[0.6508, 0], [0.5006, 0.5006], [-1.1514, -1.1514], [0, 0], [0, 0]]
    assert_close(
        advantages.grpo(REWARDS, PLAYED, LEVELS), torch.tensor(expected), atol=1e-4, rtol=0
    )


def test_gigpo_worked_example():
    # The second episode's first move changed nothing, so four turns share the first observation.
    anchors = torch.tensor([[0, 9], [0, 0], [0, 1], [2, 3], [2, 3]])
    episode = torch.tensor([10, 9, -2]) - 17 / 3
    discounted = torch.tensor([10, -1 + 9.5, 10, -1 - 0.95])
    step = discounted - discounted.mean()
    expected = torch.zeros(5, 2)
    expected[:3] = torch.tensor([[step[0], -episode[0]], [step[1], step[2]], [step[3], 0]])
    expected[:3] += episode[:, None]
    assert_close(advantages.gigpo(REWARDS, PLAYED, LEVELS, anchors, 0.95), expected)


def by_turn(agent, rollout, config, log_prob=-1.0):
    """Each turn's tokens, as text, with their advantages."""
    lengths = [len(turn.reply.ids) for turn in rollout.turns()]
    log_probs = torch.full([sum(lengths)], log_prob)
    estimates = Estimates(log_probs, log_probs, torch.zeros(sum(lengths)))
    found = compute_targets(
        rollout, estimates, config, agent.spec.contexts, BeliefValues()
    ).advantages
    return [
        list(zip(agent.spec.chat.pieces(turn.reply.ids), own.tolist(), strict=True))
        for turn, own in zip(rollout.turns(), found.split(lengths), strict=True)
    ]


def test_groups_are_found_by_level_and_anchors_by_what_was_seen():
    agent = make_agent()
    scripts = (NEAR, ["Right"]), (OPEN, ["Up"]), (NEAR, ["Up", "Right"]), (NEAR, ["Down"])
    rollout = scripted_rollout(agent, *[(level, map(reply, own)) for level, own in scripts])
    for turn in rollout.turns():
        turn.rewards = {"success": turn.rewards["success"]}
    found = by_turn(agent, rollout, AdvantageConfig("gigpo", turn_gamma=0.5))
    # Up stays in place, so all four turns on NEAR see one picture: 10, 5, 10 and 0.
    expected = torch.tensor([10 / 3 + 3.75, 0, 10 / 3 - 1.25, 10 / 3 + 3.75, -20 / 3 - 6.25])
    expected /= expected.square().mean().sqrt()
    assert [{round(x, 4) for _, x in turn} for turn in found] == [
        {round(x, 4)} for x in expected.tolist()
    ]


def spelled(turn, holds):
    return "".join(piece for piece, advantage in turn if holds(advantage))


@pytest.mark.parametrize("estimator", ["bi_level", "token_level", "grpo", "gigpo", "belief"])
@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
def test_by_field_each_reward_reaches_only_the_text_that_can_change_it(folders, family, estimator):
    agent, config = make_agent(folders[family]), AdvantageConfig(estimator, by_field=True)
    texts = [reply(move, "so it is", "so it will be") for move in ("Right", "Down", "Up")]
    rollout = scripted_rollout(agent, *[(NEAR, [text]) for text in texts])
    first, before = rollout.episodes[0].turns[0], by_turn(agent, rollout, config)[0]

    def moved_by(name, amount):
        rewards, first.rewards = first.rewards, first.rewards | {name: amount}
        after, first.rewards = by_turn(agent, rollout, config)[0], rewards
        return spelled([(p, a - b) for (p, a), (_, b) in zip(after, before, strict=True)], bool)

    by_success, by_judge = moved_by("success", -10), moved_by("judge", 1)
    assert "why not" in by_success
    assert "Right" in by_success
    assert "so it" not in by_success
    assert "so it is" in by_judge
    assert "so it will be" in by_judge
    assert not any(word in by_judge for word in ("why", "Right", "none"))
    assert moved_by("format", 0).strip() == texts[0]


def test_by_field_sure_tokens_of_a_flawless_reply_are_held():
    agent, config = make_agent(), AdvantageConfig("grpo", by_field=True)
    texts = reply(belief="true"), reply(belief="false"), "so " + reply()
    rollout = scripted_rollout(agent, *[(OPEN, [text]) for text in texts])
    for turn, judge in zip(rollout.turns(), [1, 0.5, 0], strict=True):
        turn.rewards["judge"] = judge
    unsure, sure = (by_turn(agent, rollout, config, log_prob) for log_prob in (-1.0, -1e-3))
    held = [
        spelled([(p, a - b) for (p, a), (_, b) in zip(*pair, strict=True)], lambda x: x > HOLD / 2)
        for pair in zip(sure, unsure, strict=True)
    ]
    assert held[0] == texts[0]
    assert "false" not in held[1]
    assert "Up</answer>" in held[1]
    assert held[2] == ""


def belief_advantages(values, cases):
    """Episodes of one turn, from (belief, action, reward)."""
    agent = make_agent()
    rollout = scripted_rollout(agent, *[(OPEN, [reply(a, b, "next")]) for b, a, _ in cases])
    rewards = torch.tensor([[float(reward)] for *_, reward in cases])
    return values.estimate(
        rollout.episodes, rewards, torch.ones(len(cases)), 1, agent.spec.contexts
    )[0]


def test_beliefs_pool_returns_so_that_an_unlucky_right_action_is_blamed_less():
    cases = [("goal left", "Left", 1), ("goal left", "Right", 0)] * 12
    cases += [("goal right", "Right", 1), ("goal right", "Left", 0)] * 12
    found = belief_advantages(BeliefValues(), [*cases, ("goal left", "Left", 0)])
    assert (found[:-1:2] > 0.3).all()
    assert (found[1::2] < -0.3).all()
    assert found[1] + 0.3 < found[-1] < found[0]


def test_beliefs_are_remembered_within_a_bound_and_never_with_a_bad_reward(monkeypatch):
    monkeypatch.setattr(belief_values, "REMEMBERED_TURNS", 10)
    earlier = [("goal left", "Left", 1), ("goal left", "Right", 0)] * 12
    values = BeliefValues()
    assert len(belief_advantages(values, earlier)) == 24
    assert len(values.state()) == 10
    belief_advantages(values, [("goal left", "Up", float("nan"))])
    again = belief_advantages(BeliefValues(values.state()), [("goal left", "Right", 0)])
    assert again < -0.1
    assert belief_advantages(BeliefValues(), [("goal left", "Right", 0)]) == 0


@pytest.mark.parametrize("estimator", PRESETS)
def test_a_run_has_no_critic_and_resumes_exactly(smoke_run, tmp_path, estimator):
    args = "--config=conf/smoke.yaml", *PRESETS[estimator], "--model.actor_lr=1e-4"
    start = f"--ckpt_path={smoke_run.folder / 'last.ckpt'}"
    run = fit(
        tmp_path / "whole", *args, start, "--trainer.max_epochs=4", callbacks=[keep := Keep()]
    )
    fit(tmp_path / "cut", *args, start, "--trainer.max_epochs=3")
    fit(tmp_path / "cut", *args, "--ckpt_path=last", "--trainer.max_epochs=4")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")
    stored = load(tmp_path / "whole/last.ckpt")
    assert {name.partition(".")[0] for name in stored["state_dict"]} == {"actor", "reference"}
    assert (run.model.critic, len(stored["optimizer_states"])) == (None, 1)
    assert run.model.spec.plan.disk_bytes < 0.6 * smoke_run.model.spec.plan.disk_bytes
    assert not any("critic" in tag for tag in events(tmp_path / "whole").Tags()["scalars"])
    assert curve(tmp_path / "whole", "scr/scored")[4] > 0
    levels = [episode.level for episode in keep.rollouts[-1]]
    if estimator != "belief":
        assert levels == [levels[0]] * 4 + [levels[4]] * 4 != [levels[0]] * 8
        assert len({repr([t.reply.ids for t in e.turns]) for e in keep.rollouts[-1][:4]}) > 1


@pytest.mark.parametrize("method", ["vanilla_ppo", "react", "vagen_full"])
def test_groups_go_with_every_trace_and_with_lora(tmp_path, method):
    presets = (f"--config=conf/{name}.yaml" for name in (f"method/{method}", "model/qwen_lora"))
    fit(tmp_path, *presets, *PRESETS["gigpo"], *BRIEF, "--trainer.max_epochs=1")
    assert curve(tmp_path, "grad_norm/actor")[1] > 0


def test_a_critic_is_never_dropped_in_place_and_a_new_one_starts_from_the_actor(tmp_path):
    fit(tmp_path / "with", *BRIEF, "--trainer.max_epochs=0")
    with pytest.raises(UserError, match="would drop the one that this run trained"):
        fit(tmp_path / "with", *BRIEF, *PRESETS["grpo"], "--ckpt_path=last")
    fit(tmp_path / "without", *BRIEF, *PRESETS["grpo"], "--trainer.max_epochs=0")
    for name in "with", "without":
        fit(tmp_path / name, *BRIEF, "--ckpt_path=last")
    assert_same_run(tmp_path / "with", tmp_path / "without")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--model.advantages.estimator=grpo"], "data.group_size must be at least 2"),
        (["--data.group_size=3"], "multiple of data.group_size"),
        (
            ["--config=conf/method/react.yaml", PRESETS["belief"][0]],
            "estimator belief needs beliefs",
        ),
    ],
)
def test_bad_input(tmp_path, options, cause):
    with pytest.raises(UserError, match=cause):
        fit(tmp_path, *BRIEF, *options)
