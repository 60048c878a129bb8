"""What the agent's actions achieve."""

from rwm_lit.callbacks.base import RolloutCallback
from rwm_lit.episode import Rollout
from rwm_lit.metrics import action_metrics, for_each_task
from rwm_lit.module import Agent


class ActionMetrics(RolloutCallback):
    def after_update(self, agent: Agent, rollout: Rollout) -> None:
        shares = for_each_task(rollout.episodes, lambda _, episodes: action_metrics(episodes))
        agent.report({f"action/{name}": share for name, share in shares.items()})
