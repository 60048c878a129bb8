"""The packed and the general path, side by side on one model: seconds by phase, and agreement.

    python benchmarks/paths.py [options for fit]

It runs one iteration of RWM-Full on each, by default with the published SmolVLM-256M and LoRA.
"""

import json
import sys
import tempfile

import torch
from iteration import quiet
from lightning import Callback

from rwm_lit.cli.common import command
from rwm_lit.rollout.batching import Batcher, Rollout
from rwm_lit.setup.trainer import FitCLI
from rwm_lit.training.callbacks.checkpoints import Checkpoints
from rwm_lit.training.callbacks.validation import Validation
from rwm_lit.training.targets import per_token

PRESETS = "full", "env/frozenlake", "model/smolvlm"
SETTINGS = {
    "trainer.max_epochs": 1,
    "trainer.enable_progress_bar": False,
    "data.episodes": 8,
    "warm_start.steps": 0,
    "model.repeat_format": False,
    "model.sampling.max_reply_tokens": 32,
}


class Record(Callback):
    """Scores the first path's episodes on every path, before any update."""

    episodes = None

    def __init__(self) -> None:
        self.log_probs, self.seconds = [], []

    def on_train_batch_start(self, trainer, agent, rollout, _) -> None:
        self.episodes = self.episodes or rollout.episodes
        same = Rollout(self.episodes, agent.policy().engine.image_cache())
        batcher = Batcher.of(agent.actor, agent.spec.plan.token_budget, same)
        self.log_probs.append(per_token(lambda batch: agent.actor(batch, 1.0)[0], batcher))

    def on_train_batch_end(self, trainer, agent, _, rollout, __) -> None:
        seconds = rollout.timer.seconds | {"total": sum(rollout.timer.seconds.values())}
        self.seconds.append({phase: round(x, 1) for phase, x in seconds.items()})


def main() -> None:
    quiet()
    record, options = Record(), [f"--config=conf/{name}.yaml" for name in PRESETS]
    options += [*(f"--{name}={x}" for name, x in SETTINGS.items()), *sys.argv[1:]]
    for path in "packed", "general":
        with tempfile.TemporaryDirectory() as folder:
            run = FitCLI([*options, f"--run_dir={folder}", f"--model.engine.path={path}"])
            kept = (c for c in run.trainer.callbacks if not isinstance(c, Validation | Checkpoints))
            run.trainer.callbacks = [*kept, record]
            run.fit()
        print(json.dumps({"engine": str(run.spec.plan), **record.seconds[-1]}), flush=True)
    gaps = torch.sub(*record.log_probs).abs()
    print(json.dumps({"mean_gap": gaps.mean().item(), "largest_gap": gaps.max().item()}))


if __name__ == "__main__":
    with command():
        main()
