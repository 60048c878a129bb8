import pytest
import torch
from helpers import context_of, make_agent, pay, reply, scripted_rollout, stock_model
from torch.testing import assert_close

from rwm_lit.config import RewardConfig
from rwm_lit.envs.actions import Moves
from rwm_lit.episode import Unscored
from rwm_lit.metrics.episodes import action_metrics, episode_metrics
from rwm_lit.rewards.judge.reward import Judge
from rwm_lit.rewards.scr.reward import SelfConsistency
from rwm_lit.rewards.scr.scorer import Scorer, Transition
from rwm_lit.training.callbacks.samples import transcript
from rwm_lit.training.callbacks.saturation import saturates_while_stalling

OPEN = "SFFF\nFFFF\nFFFF\nFFFG"
NEAR = "SFGF\nHFFF\nFFFF\nFFFF"


def rewards(rollout, name):
    return [turn.rewards[name] for turn in rollout.turns()]


def test_extrinsic_rewards():
    texts = ["gibberish", "<answer>Right</answer>", reply("Jump"), reply("Right")]
    rollout = scripted_rollout(make_agent(), (NEAR, texts))
    assert [sum(turn.rewards.values()) for turn in rollout.turns()] == pytest.approx(
        [-0.1, -0.1, -0.1, 10.4]
    )
    assert [turn.after.state.player for turn in rollout.turns()] == [(0, 0), (0, 1), (0, 1), (0, 2)]


def test_success_is_the_environments_word_whatever_the_reward():
    agent = make_agent(rewards=RewardConfig(success=0, format=100))
    rollout = scripted_rollout(agent, (NEAR, [reply("Right")] * 2), (NEAR, [reply("Down")]))
    assert [episode.success for episode in rollout.episodes] == [True, False]


def test_the_scorer_reads_the_same_whatever_the_history_image_or_action():
    agent, inputs = make_agent(), []
    hidden = agent.actor.hidden

    def spy(tokens, features=None):
        inputs[-1].append((tokens.ids.tolist(), tokens.positions.tolist(), features))
        return hidden(tokens, features)

    agent.actor.hidden = spy
    for script in (
        (OPEN, [reply("Down", "one"), reply("Up", "two")]),
        (
            NEAR,
            [
                "lost",
                reply("Right", "one", "a guess"),
                reply("Left", "two").replace("why not", "so"),
            ],
        ),
        (NEAR, [reply("Up", "one"), reply("Up", "three")]),
    ):
        inputs.append([])
        pay(agent, scripted_rollout(agent, script), SelfConsistency())
    assert inputs[0] == inputs[1] != inputs[2]
    assert all(features is None for *_, features in inputs[0])


@pytest.mark.parametrize(
    ("env", "alpha", "weight"),
    [("frozenlake", None, 0.05), ("sokoban", None, 0.1), ("sokoban", 0.5, 0.5)],
)
def test_scr_lands_on_the_earlier_turn(monkeypatch, env, alpha, weight):
    chances = {("a", "b"): [0.1, 0.1, 0.1, 0.7], ("b", "c"): [0.9, 0.05, 0.03, 0.02]}
    monkeypatch.setattr(
        Scorer,
        "log_probs",
        lambda _, __, asked: (torch.tensor([chances[t.before, t.after] for t in asked]) / 2).log(),
    )
    agent = make_agent(env=env)
    level = OPEN if env == "frozenlake" else "@    $."
    rollout = scripted_rollout(
        agent, (level, [reply("Right", "a"), reply("Down", "b"), reply("Up", "c")])
    )
    pay(agent, rollout, SelfConsistency(alpha=alpha))
    assert rewards(rollout, "scr") == pytest.approx([0.6 * weight, -0.85 * weight, 0])
    assert rollout.episodes[0].turns[0].attribution.candidate_probability == pytest.approx(0.5)


def test_unscored_turns_are_counted_apart_from_zeros():
    agent, reward = make_agent(), SelfConsistency()
    rollout = scripted_rollout(
        agent, (OPEN, [reply("Jump"), reply(), "<answer>Up</answer>", reply()])
    )
    pay(agent, rollout, reward)
    why = [Unscored.NO_ACTION, Unscored.NO_BELIEF, Unscored.NO_BELIEF, Unscored.LAST_TURN]
    assert [turn.attribution for turn in rollout.turns()] == why
    assert reward.metrics["unscored_no_belief"] == 0.5
    assert "mean" not in reward.metrics


@pytest.mark.parametrize(
    ("variant", "values"),
    [("margin", [1, -1]), ("token_match", [1, 0]), ("log_likelihood", [1.386, -8.614])],
)
def test_each_variant_with_a_certain_scorer(monkeypatch, variant, values):
    monkeypatch.setattr(Scorer, "log_probs", lambda *_: torch.tensor([[1.0, 0, 0, 0]] * 2).log())
    agent = make_agent()
    rollout = scripted_rollout(agent, (OPEN, [reply("Up"), reply("Left"), reply()]))
    pay(agent, rollout, SelfConsistency(alpha=1, variant=variant))
    assert rewards(rollout, "scr")[:2] == pytest.approx(values, abs=1e-3)


@pytest.mark.parametrize("family", ["qwen", "smolvlm"])
@torch.no_grad()
def test_the_scorer_sums_whole_names_as_the_stock_model_does(folders, family, monkeypatch):
    agent, model = make_agent(folders[family]), stock_model(folders[family])
    monkeypatch.setattr(
        context_of(agent).prompts.task, "actions", Moves(["go", "go north", "go south"])
    )
    scorer = Scorer(context_of(agent))
    pairs = [("a", "b"), ("a much longer belief", "<|image_pad|><image>"), ("a", "b")]
    expected = torch.zeros(3, 3)
    for i, pair in enumerate(pairs):
        for j, name in enumerate(map(scorer.answer, range(3))):
            question = agent.spec.chat.turn(context_of(agent).prompts.scorer(*pair), None)
            ids = torch.tensor([scorer.prefix + question + name])
            logits = model(input_ids=ids).logits[0, -len(name) - 1 : -1]
            logits[:, agent.spec.chat.banned_ids] = -torch.inf
            expected[i, j] = logits.log_softmax(-1)[range(len(name)), name].sum()
    found = scorer.log_probs(agent.policy().engine, [Transition(*pair) for pair in pairs])
    assert_close(found, expected, atol=1e-3, rtol=0)


def test_identical_belief_pairs_are_scored_once():
    agent, computed = make_agent(), []
    embedding = agent.actor.model.get_input_embeddings()
    embedding.register_forward_hook(lambda _, inputs, __: computed[-1].append(len(inputs[0])))
    for copies in 1, 50:
        computed.append([])
        Scorer(context_of(agent)).log_probs(agent.policy().engine, [Transition("a", "b")] * copies)
    assert computed[0] == computed[1]


def test_the_judge_checks_belief_before_and_prediction_after_and_pays_only_good_form():
    agent, reward = make_agent(), Judge()
    level, far, reached = (
        "SGFF\nFFFF\nFFFF\nFFFF",
        "the goal is to my right",
        "I will be on the goal",
    )
    texts = [
        reply("Right", far, reached),
        reply("Right", far, "hm"),
        "so " + reply("Right", far, reached),
    ]
    rollout = scripted_rollout(agent, *[(level, [text]) for text in texts])
    pay(agent, rollout, reward)
    assert rewards(rollout, "judge") == pytest.approx([1, 0.5, 0])
    assert reward.metrics["parse_rate"] == pytest.approx(5 / 6)


def test_action_and_episode_metrics():
    agent = make_agent()
    wasteful, away = ["no", reply("Up"), reply("Right"), reply("Right")], [reply("Down")]
    rollout = scripted_rollout(agent, (NEAR, wasteful), (NEAR, away))
    metrics = action_metrics(rollout.episodes)
    expected = {"valid": 4 / 5, "effective": 3 / 5, "progress": 2 / 5}
    assert metrics == pytest.approx(expected)
    metrics = episode_metrics(rollout.episodes, context_of(agent).prompts.task)
    assert (metrics["success"], metrics["extra_turns"], metrics["format_rate"]) == (0.5, 2, 0.8)


RISING = [i / 30 for i in range(30)]


@pytest.mark.parametrize(
    ("saturation", "success", "warns"),
    [
        (RISING, [0.3] * 30, True),
        (RISING, RISING[::-1], True),
        (RISING, RISING, False),
        (RISING, [0.97] * 30, False),
        ([0.95] * 30, [0.3] * 30, False),
    ],
)
def test_the_saturation_warning_needs_a_rise_and_a_stall(saturation, success, warns):
    assert saturates_while_stalling(saturation, success) == warns


def test_a_transcript_shows_markup_as_text_in_tensorboard():
    from tensorboard.plugin_util import markdown_to_safe_html

    text = "<script>x</script>\n\n# big\r![a](http://localhost/a.png)\n```\n**b**"
    (episode,) = scripted_rollout(make_agent(), (OPEN, [text])).episodes
    html = markdown_to_safe_html(transcript(episode))
    assert "&lt;script&gt;" in html
    assert not any(tag in html for tag in ("<script", "<h1", "<img", "<strong>b"))
