from collections import Counter
from itertools import islice

import pytest
from helpers import make_agent, make_games, rules_of

from rwm_lit.config import ScorerConfig, WarmStartConfig
from rwm_lit.envs.task import split_of
from rwm_lit.rewards.judge import judge_turn
from rwm_lit.rollout.gallery import Gallery
from rwm_lit.rollout.game import Game
from rwm_lit.warm_start.lessons import pictured, random_play
from rwm_lit.warm_start.syllabus import Syllabus
from rwm_lit.warm_start.training import Course


@pytest.mark.parametrize("env", ["frozenlake", "sokoban"])
def test_lessons_are_true_and_their_actions_know_nothing_of_the_level(env):
    agent = make_agent(env=env)
    rollout = pictured(
        random_play(make_games(agent, range(400)), False), Gallery(agent.actor, 4096)
    )
    for episode in rollout.episodes:
        assert split_of(episode.turns[0].before.state.text) == "train"
        for earlier, turn in zip([None, *episode.turns], episode.turns, strict=False):
            assert turn.trace.well_formed
            assert all(v.exact for v in judge_turn(turn, rules_of(agent).prompts.task.kinds))
            if earlier:
                assert turn.trace.retrospection.split(", ").index("5") == earlier.trace.action
    one_move = [turn for turn in rollout.turns() if turn.before.moves_left == 1]
    assert sum(turn.after.moves_left == 0 for turn in one_move) / len(one_move) == pytest.approx(
        0.25, abs=0.1
    )
    counts = Counter(turn.trace.action for turn in rollout.turns())
    assert max(counts.values()) < 1.25 * min(counts.values())


def test_prompts_are_the_same_on_every_level():
    agent = make_agent()
    rollout = agent.play(make_games(agent, range(8)))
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
    syllabus = Syllabus.of_run(agent.rulebook, ScorerConfig())
    losses = list(Course(agent.actor, syllabus, config, seed=0, token_budget=4096))
    assert losses[-1] < 0.7 * losses[0]


def test_reused_episodes_are_played_once_and_a_resume_meets_the_same_ones(monkeypatch):
    config, starts = WarmStartConfig(steps=8, episodes=3, distinct_episodes=6), []
    start = Game.start
    monkeypatch.setattr(Game, "start", lambda game: (starts.append(game), start(game)))

    def course(agent):
        return Course(agent.actor, Syllabus.of_run(agent.rulebook, ScorerConfig()), config, 0, 4096)

    whole = list(course(make_agent()))
    assert len(starts) == 6
    first, second = course(agent := make_agent()), course(agent)
    losses = list(islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert losses + list(second) == whole
