"""Trains with a reward of its own, evaluates, and then lets the policy act.

python examples/own_reward.py [RUN_DIR]
"""

import sys

import gymnasium

from rwm_lit.api import evaluate, load_policy, train
from rwm_lit.episode import Episode
from rwm_lit.rewards.base import Reward


class Brevity(Reward):
    name = "brevity"  # logged as reward/brevity

    def __call__(self, episode: Episode) -> list[float]:
        return [-0.01 * len(turn.reply.ids) for turn in episode.turns]


if __name__ == "__main__":
    folder = sys.argv[1] if sys.argv[1:] else "checkpoints/brevity"
    configs = ["conf/full.yaml", "conf/env/frozenlake.yaml", "conf/smoke.yaml"]
    settings = {"run_dir": folder, "ckpt_path": "last", "model": {"repeat_format": False}}
    run = train(configs, settings | {"rewards": [Brevity()]})
    print("success:", evaluate(run, episodes=16).success)

    frame, _ = gymnasium.make("rwm_lit/FrozenLake-v0").reset(seed=0)
    print("action:", load_policy(run).new_episode().act([frame]).action)
