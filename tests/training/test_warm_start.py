import copy
from collections import Counter
from itertools import islice

import pytest
import torch
from helpers import context_of, make_agent, make_runners, roll_out
from torch.nn.utils import parameters_to_vector

from rwm_lit.config import EnvConfig, ScorerConfig, WarmStartConfig
from rwm_lit.envs.task import split_of
from rwm_lit.rewards.judge.verdicts import judge_turn
from rwm_lit.rollout.batching import Rollout
from rwm_lit.rollout.loop import play
from rwm_lit.rollout.players import Demonstrator
from rwm_lit.rollout.runner import EpisodeRunner
from rwm_lit.training.warm_start.dataset import Mixture, RandomPlayDataset
from rwm_lit.training.warm_start.muon import BatchedMuon
from rwm_lit.training.warm_start.trainer import SupervisedTrainer


@pytest.mark.parametrize("env", ["frozenlake", "sokoban"])
def test_lessons_are_true_and_their_actions_know_nothing_of_the_level(env):
    agent = make_agent(env=env)
    rollout = Rollout(play(make_runners(agent, range(400)), Demonstrator()), None)
    for episode in rollout.episodes:
        assert split_of(episode.turns[0].before.state.map) == "train"
        for earlier, turn in zip([None, *episode.turns], episode.turns, strict=False):
            assert turn.trace.well_formed
            assert all(v.exact for v in judge_turn(turn, context_of(agent).prompts.task.kinds))
            if earlier:
                assert turn.trace.retrospection.split(", ").index("5") == earlier.trace.action
    one_move = [turn for turn in rollout.turns() if turn.before.moves_left == 1]
    assert sum(turn.after.moves_left == 0 for turn in one_move) / len(one_move) == pytest.approx(
        0.25, abs=0.1
    )
    counts = Counter(turn.trace.action for turn in rollout.turns())
    assert max(counts.values()) < 1.25 * min(counts.values())


def test_prompts_are_the_same_on_every_level():
    agent = make_agent(warm_start=True)
    rollout = roll_out(agent, make_runners(agent, range(8)))
    assert len({e.turns[0].before.description for e in rollout.episodes}) > 1
    for turns in zip(*(episode.turns for episode in rollout.episodes), strict=False):
        assert len({tuple(turn.prompt_ids[-20:]) for turn in turns}) == 1
        assert len({turn.observation.text for turn in turns}) == 1


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_the_loss_falls(optimizer):
    agent = make_agent()
    config = WarmStartConfig(
        steps=20, episodes=4, lr=5e-3, optimizer=optimizer, single_turn_share=1
    )
    mixture = Mixture.of_run(agent.spec.contexts, ScorerConfig())
    losses = list(SupervisedTrainer(agent.actor, mixture, config, seed=0, plan=agent.spec.plan))
    assert losses[-1] < 0.7 * losses[0]


def test_a_step_of_single_turns_plays_its_first_episodes_whole():
    agent, config = make_agent(env="sokoban"), WarmStartConfig(episodes=6, whole_episodes=2)
    dataset = RandomPlayDataset([context_of(agent)], config, 0, agent.spec.family)
    mixed, whole = ([len(e.turns) for e in dataset(0, single)[0][0]] for single in (True, False))
    assert mixed == [*whole[:2], 1, 1, 1, 1] != whole
    assert max(mixed) > 1


def test_reused_episodes_are_played_once_and_a_resume_meets_the_same_ones(monkeypatch):
    config, starts = WarmStartConfig(steps=8, episodes=3, distinct_episodes=6), []
    start = EpisodeRunner.start
    monkeypatch.setattr(
        EpisodeRunner, "start", lambda runner: (starts.append(runner), start(runner))
    )

    def course(agent):
        return SupervisedTrainer(
            agent.actor,
            Mixture.of_run(agent.spec.contexts, ScorerConfig()),
            config,
            0,
            agent.spec.plan,
        )

    whole = list(course(make_agent()))
    assert len(starts) == 6
    first, second = course(agent := make_agent()), course(agent)
    losses = list(islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert losses + list(second) == whole


def test_batched_muon_steps_as_torchs_own_does():
    torch.manual_seed(0)
    ours = [torch.nn.Parameter(torch.randn(s)) for s in [(8, 32), (32, 8), (8, 32), (16, 16)]]
    theirs, first = copy.deepcopy(ours), copy.deepcopy(ours)
    stock = torch.optim.Muon(theirs, lr=0.1, weight_decay=0, adjust_lr_fn="match_rms_adamw")
    optimizers = BatchedMuon(ours, lr=0.1), stock
    for _ in range(3):
        for a, b in zip(ours, theirs, strict=True):
            a.grad = b.grad = torch.randn_like(a)
        for optimizer in optimizers:
            optimizer.step()
    for a, b, start in zip(ours, theirs, first, strict=True):
        assert (a - b).norm() < 0.03 * (b - start).norm()  # both round to bf16


def test_each_stage_trains_its_own_blocks_and_encodes_each_picture_once(folders):
    agent = make_agent(folders["smolvlm"], backbone={"lora_rank": 4, "train_vision": False})
    config = WarmStartConfig(
        2, 2, 1e-2, perception_steps=6, perception_blocks=1, distinct_episodes=2
    )
    course = SupervisedTrainer(
        agent.actor, Mixture.of_run(agent.spec.contexts, ScorerConfig()), config, 0, agent.spec.plan
    )
    encoded, blocks = [], agent.spec.family.text_blocks(agent.actor.model)
    agent.actor.model.model.connector.register_forward_hook(lambda *_: encoded.append(1))
    before, changed = [parameters_to_vector(block.parameters()) for block in blocks], []
    for _ in course:
        after = [parameters_to_vector(block.parameters()) for block in blocks]
        moved = (not torch.equal(a, b) for a, b in zip(before, after, strict=True))
        before, changed = after, [*changed, tuple(moved)]
    assert changed == [(True, False)] * 6 + [(False, True)] * 2
    assert len(encoded) == 1  # the same two episodes throughout
    assert len(agent.spec.family.text_blocks(agent.actor.model)) == 2


@pytest.mark.parametrize("env", ["frozenlake", EnvConfig("sokoban", actions_per_turn=2)])
def test_in_tiny_an_actions_name_is_one_token_wherever_it_stands(env):
    chat = make_agent(env=env).spec.chat
    for name in "Up", "Down", "Left", "Right":
        token, _ = chat.reply(name)
        places = (
            f"goal above left, try {name}",
            f"<answer>{name}</answer>",
            f"Actions: {name}, {name}.",
        )
        assert [chat.reply(text).count(token) for text in places] == [1, 1, 2]
