"""What conf/plus.yaml adds, and the audit."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import (
    BRIEF,
    Keep,
    assert_same_run,
    context_of,
    curve,
    fit,
    make_agent,
    make_runners,
    pay,
    ragged_rollout,
    reply,
    scripted_rollout,
    stock_log_probs,
    stock_model,
)
from torch.testing import assert_close

from rwm_lit.config import EnvConfig, GroundingConfig, ScorerConfig
from rwm_lit.metrics.audit import action_words, audit_scr, audit_texts, naming_accuracy
from rwm_lit.rewards.judge.reward import Judge
from rwm_lit.rewards.offset import Offset
from rwm_lit.rewards.scr.reward import SelfConsistency
from rwm_lit.rewards.scr.scorer import Scorer
from rwm_lit.rollout.batching import Batcher, sequences_of
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import Demonstrator
from rwm_lit.training.grounding import (
    attribution_sequences,
    auxiliary_losses,
    description_sequences,
)
from rwm_lit.training.targets import per_token, sampled_log_probs

OPEN = "FFFF\nFSFF\nFFFF\nFFFG"
NEAR = "SGFF\nHFFF\nFFFF\nFFFF"


def scr_of(monkeypatch, env, level, executed, chances, **options):
    agent = make_agent(env=env)
    names = context_of(agent).prompts.task.actions.names
    log_probs = torch.tensor([[chances.get(name, 0.0) for name in names]]).log()
    monkeypatch.setattr(Scorer, "log_probs", lambda *_: log_probs)
    rollout = scripted_rollout(agent, (level, [reply(executed), reply("Jump")]))
    pay(agent, rollout, SelfConsistency(alpha=1, **options))
    return rollout.episodes[0].turns[0]


@pytest.mark.parametrize(
    ("chances", "set_based", "paper"),
    [
        ({"Up, Left": 0.5, "Left, Up": 0.5}, 1, 0),
        ({"Left, Up": 1}, 1, -1),
        ({"Left, Up": 0.6, "Up, Right": 0.4}, 0.2, -0.6),
        ({"Up, Right": 1}, -1, -1),
        ({"Up, Left": 0.2, "Left, Up": 0.2, "Up, Right": 0.3, "Right, Up": 0.3}, -1 / 8, -0.1),
    ],
)
def test_equal_sequences_are_no_rivals_but_a_wrong_one_is(monkeypatch, chances, set_based, paper):
    env = EnvConfig("frozenlake", max_turns=3, actions_per_turn=3)
    for option, expected in (True, set_based), (False, paper):
        turn = scr_of(monkeypatch, env, OPEN, "Up, Left", chances, set_based=option)
        assert turn.rewards["scr"] == pytest.approx(expected, abs=1e-6)


def test_a_blind_guess_earns_nothing_however_many_equals_an_action_has(monkeypatch):
    even = dict.fromkeys(["Up", "Down", "Left", "Right"], 0.25)
    env = EnvConfig("frozenlake", slippery=True)
    assert scr_of(monkeypatch, env, OPEN, "Up", even, set_based=True).rewards["scr"] == 0


def test_order_matters_where_a_hole_makes_it_matter(monkeypatch):
    env, level = EnvConfig("frozenlake", actions_per_turn=2), "FFFF\nHSFF\nFFFF\nFFFG"
    turn = scr_of(monkeypatch, env, level, "Up, Left", {"Left, Up": 1}, set_based=True)
    assert turn.rewards["scr"] == -1


def test_on_ice_only_the_opposite_of_the_slide_is_a_rival(monkeypatch):
    env, found = EnvConfig("frozenlake", slippery=True), {}
    for named in "Up", "Down", "Left", "Right":
        turn = scr_of(monkeypatch, env, OPEN, "Up", {named: 1}, set_based=True)
        found[named] = turn.rewards["scr"]
    opposite = {(0, 1): "Down", (1, 0): "Right", (1, 2): "Left"}[turn.after.state.player]
    assert found == {name: -1 if name == opposite else 1 for name in found}


def test_written_scores_of_equals_are_not_added_up(monkeypatch):
    options = {"set_based": True, "scorer": ScorerConfig("generated")}
    agent = make_agent()
    monkeypatch.setattr(Scorer, "write", lambda *_: ["1, -5, 2, 0"])  # Up and Left stay put
    rollout = scripted_rollout(agent, (NEAR, [reply("Up"), reply("Up")]))
    pay(agent, rollout, SelfConsistency(alpha=1, **options))
    assert rollout.episodes[0].turns[0].rewards["scr"] == pytest.approx(0.2)


def returns(monkeypatch, unfarmable, gamma, *scripts, variant="margin"):
    """With flawless beliefs and a scorer that is sure of Up: the most that dawdling can earn."""
    sure = torch.tensor([1.0, 0, 0, 0]).log()
    monkeypatch.setattr(Scorer, "log_probs", lambda _, __, asked: sure.repeat(len(asked), 1))
    agent, true = make_agent(), "goal same right, hole below same"
    after = {
        "Up": true,
        "Left": true,
        "Right": "goal same same, hole below left",
        "Down": "nothing",
    }
    texts = [[reply(move, true, after[move]) for move in script] for script in scripts]
    rollout = scripted_rollout(agent, *[(NEAR, own) for own in texts])
    paying = [SelfConsistency(alpha=0.5, variant=variant), Judge()]
    pay(agent, rollout, *paying, *[Offset(paying, agent.rewards, by_field=False)] * unfarmable)
    return [
        sum(gamma**t * sum(turn.rewards.values()) for t, turn in enumerate(episode.turns))
        for episode in rollout.episodes
    ]


@pytest.mark.parametrize("variant", ["margin", "log_likelihood", "token_match"])
@pytest.mark.parametrize("gamma", [1, 0.95])
def test_finishing_sooner_never_pays_less(monkeypatch, gamma, variant):
    scripts = [["Up"] * idle + ["Right"] for idle in range(4)]
    farmed = returns(monkeypatch, False, gamma, *scripts, variant=variant)
    assert farmed == sorted(farmed)
    fair = returns(monkeypatch, True, gamma, *scripts, variant=variant)
    assert fair == pytest.approx(
        [10 * gamma**idle - 0.1 * sum(gamma**t for t in range(idle + 1)) for idle in range(4)]
    )


def test_jumping_into_a_hole_saves_nothing(monkeypatch):
    at_once, never = returns(monkeypatch, True, 1, ["Down"], ["Up"] * 4)
    assert at_once == pytest.approx(4 * (-0.1 - 0.5))
    assert never == pytest.approx(4 * -0.1)
    # Here the others' turns cost more than its own, since the scorer never names Left.
    at_once, never = returns(monkeypatch, True, 1, ["Down"], ["Left"] * 4)
    assert at_once < never < -3


def taught(agent, rows):
    return agent.spec.chat.decode([row.ids[i] for row in rows for i in row.generated])


def test_descriptions_teach_the_truth_in_a_true_context_and_never_an_action(folders):
    agent = make_agent(folders["qwen"], warm_start=True)
    first, second = "goal below right", "goal below same"
    wrong = [reply("Right", "lies", first), "no action", reply("Right", first, second)]
    right = [reply("Right", first, first)]
    bad, good = scripted_rollout(agent, (OPEN, wrong), (OPEN, right)).episodes
    (row,) = description_sequences(bad, context_of(agent))
    lesson, context = taught(agent, [row]), agent.spec.chat.decode(row.ids)
    assert (lesson.count(first), lesson.count(second)) == (3, 1)
    assert not any(word in lesson for word in ("Right", "why not", "no action"))
    assert "<retrospection>none</retrospection>" in lesson
    assert "lies" not in context
    assert context.count("<answer>Right</answer>") == 2
    assert taught(agent, description_sequences(good, context_of(agent))) == ""


def test_attribution_teaches_the_executed_action_from_the_agents_own_beliefs():
    agent = make_agent()
    texts = [reply("Left", "one"), reply("Up", "two"), reply("Jump", "three"), reply("Up", "four")]
    (episode,) = scripted_rollout(agent, (OPEN, texts)).episodes
    rows = attribution_sequences(episode, Scorer(context_of(agent)), None)
    assert [taught(agent, [row]) for row in rows] == ["Left", "Up"]
    assert "Before:\none\nAfter:\ntwo" in agent.spec.chat.decode(rows[0].ids)


def test_a_step_along_the_grounding_gradient_lowers_both_losses():
    agent = make_agent()
    rollout = scripted_rollout(agent, (OPEN, [reply("Left", "one"), reply("Up", "two")]))
    batcher = Batcher.of(agent.actor, 4096, rollout)
    lessons = auxiliary_losses(
        rollout, GroundingConfig(1, 1), ScorerConfig(), agent.spec.contexts, batcher, None
    )

    def losses():
        found = {}
        for name, _, examples in lessons:
            found |= agent.accumulate(partial(agent.supervised_loss, name), examples.batches(), 10)
        return found

    before = losses()
    torch.optim.SGD(agent.actor.parameters(), lr=1e-3).step()
    after = losses()
    assert before.keys() == {"loss/descriptions", "loss/attribution"}
    assert all(after[name] < before[name] for name in before)


@pytest.mark.parametrize("window", [2, 3])
@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@torch.no_grad()
def test_a_window_is_exact_and_is_what_the_stock_model_sees(folders, family, window):
    agent = make_agent(folders[family], EnvConfig("frozenlake", max_turns=7), window=window)
    rollout, model = ragged_rollout(agent, range(7), most_turns=7), stock_model(folders[family])
    trainers = per_token(lambda b: agent.actor(b, 0.7)[0], Batcher.of(agent.actor, 300, rollout))
    assert_close(sampled_log_probs(rollout), trainers, atol=1e-4, rtol=0)
    episode, last = rollout.episodes[-1], None
    assert [len(row.images) for row in sequences_of(episode)] == [window] * (6 // (window - 1))
    seen = []  # the last window, as a conversation of its own
    for turn in episode.turns[-window:]:
        seen.append(
            replace(
                turn,
                prompt_ids=agent.spec.chat.turn(
                    turn.observation.text, last, turn.observation.images
                ),
            )
        )
        last = turn.reply.ids
    expected = stock_log_probs(model, agent, replace(episode, turns=seen), 0.7)[-len(last) :]
    assert_close(torch.tensor(episode.turns[-1].reply.log_probs), expected, atol=1e-3, rtol=0)


def test_with_a_window_the_plan_does_not_grow_with_the_episode():
    short, long = (make_agent(env=EnvConfig("frozenlake", max_turns=n), window=4) for n in (4, 32))
    assert context_of(long).longest_sequence(48) == context_of(short).longest_sequence(48)


@pytest.fixture(scope="module")
def honest():
    agent = make_agent(env="sokoban")
    return agent, play(make_runners(agent, range(150)), Demonstrator(single_turn=False))


def planted(episodes, leak):
    def rewritten(turn, earlier):
        belief = leak(turn.trace.belief, earlier.trace.action) if earlier else turn.trace.belief
        return replace(turn, trace=replace(turn.trace, belief=belief))

    return [
        replace(e, turns=list(map(rewritten, e.turns, [None, *e.turns], strict=False)))
        for e in episodes
    ]


def test_true_beliefs_pass_the_audit(honest):
    agent, episodes = honest
    found = audit_texts(episodes, context_of(agent).prompts.task)
    assert (found["belief_accuracy"], found["action_words"], found["leakage"]) == (1, 0, 0)
    scr = audit_scr(episodes, context_of(agent), agent.policy().engine)
    assert scr["scr_own"] == scr["scr_true"] != 0


@pytest.mark.parametrize(
    ("leak", "words"),
    [
        (lambda belief, a: f"{belief}. I moved {['up', 'down', 'left', 'right'][a]}", 1),
        (lambda belief, a: belief + ["", ".", "!", ";"][a], 0),
    ],
)
def test_the_audit_catches_a_planted_leak_that_the_judge_does_not(honest, leak, words):
    agent, episodes = honest
    found = audit_texts(planted(episodes, leak), context_of(agent).prompts.task)
    assert (found["belief_accuracy"], found["action_words"]) == (1, words)
    assert found["leakage"] > 0.4


def test_a_scorer_that_reads_a_leak_does_better_on_the_agents_words(honest, monkeypatch):
    def reading(scorer, engine, asked):
        return torch.tensor(
            [[100.0 * t.after.endswith(f"#{a}") - 100 for a in range(4)] for t in asked]
        )

    monkeypatch.setattr(Scorer, "log_probs", reading)
    agent, episodes = honest
    leaking = planted(episodes, lambda belief, action: f"{belief} #{action}")
    assert audit_scr(leaking, context_of(agent), None) == {"scr_own": 1, "scr_true": 0}


@pytest.mark.parametrize(
    ("name", "said"), [("RotateLeft", "I rotated to the left"), ("place", "placed")]
)
def test_action_words_in_other_forms(name, said):
    assert action_words([said, "bed left"], ["bed left"] * 2, [{name}, set()], [name]) == 1


def test_texts_that_only_differ_name_nothing():
    rng = np.random.default_rng(0)
    texts = [" ".join(map(str, rng.integers(300, size=8))) for _ in range(600)]
    assert naming_accuracy(texts, rng.integers(4, size=600)) == pytest.approx(0.25, abs=0.07)


def test_retries_replay_failed_levels_stay_out_of_the_metrics_and_resume(smoke_run, tmp_path):
    args = "--config=conf/plus.yaml", "--config=conf/smoke.yaml", "--data.episodes=16"
    args += ("--data.retry_share=0.5",)
    start = f"--ckpt_path={smoke_run.folder / 'last.ckpt'}", "--model.ppo.epochs=1"
    fit(tmp_path / "whole", *args, *start, "--trainer.max_epochs=4", callbacks=[keep := Keep()])
    first, second = keep.rollouts
    retried, fresh = ([e for e in second if e.retry == retry] for retry in (True, False))
    assert len(retried) == 8
    assert {e.level for e in retried} <= {e.level for e in first if not e.success}
    assert curve(tmp_path / "whole", "train/turns")[4] == np.mean([len(e.turns) for e in fresh])
    fit(tmp_path / "cut", *args, *start, "--trainer.max_epochs=3")
    fit(tmp_path / "cut", *args, *start, "--trainer.max_epochs=4", "--ckpt_path=last")
    assert_same_run(tmp_path / "whole", tmp_path / "cut")


def test_a_mix_of_tasks_trains_exactly_with_metrics_for_each(tmp_path):
    mix = "--data.env.name=frozenlake + sokoban", "--data.env.hole_probability=0.1"
    fit(tmp_path, *BRIEF, *mix, callbacks=[keep := Keep()])
    assert [e.task for e in keep.rollouts[0]] == ["frozenlake", "sokoban"] * 4
    assert max(curve(tmp_path, "policy/sampler_gap").values()) < 1e-5
    floors = [
        curve(tmp_path, f"val/{task}random_floor")[0] for task in ("frozenlake/", "sokoban/", "")
    ]
    assert floors[0] != floors[1]
    assert floors[2] == pytest.approx(np.mean(floors[:2]))
    for tag in "train/sokoban/success", "val/frozenlake/success", "scr/sokoban/scored":
        assert curve(tmp_path, tag)


def test_attribution_teaches_the_question_that_the_runs_scorer_asks():
    agent, scorer = make_agent(), ScorerConfig("generated")
    rollout = scripted_rollout(agent, (OPEN, [reply("Left", "one"), reply("Up", "two")]))
    batcher, config = Batcher.of(agent.actor, 4096, rollout), GroundingConfig(attribution=1)
    (loss,) = auxiliary_losses(rollout, config, scorer, agent.spec.contexts, batcher, None)
    (batch,) = loss.batcher.batches()
    assert agent.spec.chat.decode(batch.generated_ids.tolist()) == "-5, -5, 5, -5"


def test_grounding_asks_the_question_that_scr_asks(tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(
        "rwm_lit.training.grounding.attribution_sequences",
        lambda _, scorer, __: asked.append(scorer.config.source) or [],
    )
    fit(
        tmp_path,
        *BRIEF,
        "--model.grounding.attribution=1",
        "--scr.scorer.source=generated",
        "--trainer.max_epochs=1",
    )
    assert set(asked) == {"generated"}
