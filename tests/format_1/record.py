"""Writes the files in this folder. Run it from a checkout of c773d6b, the release of format 1:

    PYTHONPATH=. python PATH/TO/record.py

The tests import its cases, so that both releases are asked the same.
"""

import hashlib
import itertools
import json
import shutil
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
RUN = (
    *(f"--config=conf/{name}.yaml" for name in ("full", "env/frozenlake", "smoke")),
    "--trainer.accelerator=cpu",
    "--data.env.tile_pixels=8",
    "--model.repeat_format=false",
    "--model.backbone.lora_rank=1",  # which keeps the checkpoint small
    "--model.backbone.train_vision=false",
    "--model.actor_lr=1e-3",
    "--model.sampling.max_reply_tokens=48",
    "--model.sampling.val_max_reply_tokens=48",
    "--warm_start.episodes=8",
)
EVALUATION = "--episodes=24", "--model.sampling.val_max_reply_tokens=48"
OWN = {"instruction": "Go {{ on }}.", "actions": ["a", "b"], "max_turns": 2, "success": "reward"}
TASKS = [
    *({"name": name} for name in ("frozenlake", "sokoban", "sokoban_hard", "rooms", "thor")),
    *({"name": f"maniskill_{name}"} for name in ("place", "stack", "drawer", "align")),
    {"name": "frozenlake", "slippery": True, "max_turns": 3, "actions_per_turn": 3},
    {"name": "CliffWalking-v1", **OWN},
]


def prompt_digests(make_task, name, **options):
    """For each task, of all that it shows a policy, in every trace format.

    `name` is the release's word for the system prompt.
    """
    from rwm_lit.config import EnvConfig
    from rwm_lit.trace.formats import FORMATS
    from rwm_lit.trace.prompts import Prompts

    digests = []
    for task in (make_task(EnvConfig(**settings)) for settings in TASKS):
        texts = []
        for form, repeat in itertools.product(FORMATS.values(), [True, False]):
            p = Prompts(task, form, repeat, **options)
            system, scorer = getattr(p, name), getattr(p, f"scorer_{name}")
            texts += [system, p.turn(0), p.turn(1, "A briefing."), p.scorer("one", "two")]
            texts += [scorer(), scorer("generated")]
        digests.append(hashlib.sha256(repr(texts).encode()).hexdigest()[:12])
    return digests


def replies_in(path):
    episodes = map(json.loads, path.read_text().splitlines())
    return [[e["level"], *(turn["reply"] for turn in e["turns"])] for e in episodes]


def main():
    import torch
    from rwm_lit.envs.tasks import make_task

    from rwm_lit.cli import FitCLI
    from rwm_lit.evaluate import evaluate
    from rwm_lit.export import export

    torch.set_num_threads(1)
    root = Path(tempfile.mkdtemp())
    shared = "--warm_start.shared=shared.warm"
    fit = [*RUN, shared, f"--run_dir={root / 'run'}", "--ckpt_path=last"]
    FitCLI(fit).fit()
    shutil.move("shared.warm", HERE / "shared.warm")
    shutil.copy(root / "run/last.ckpt", HERE)
    evaluate([str(root / "run"), *EVALUATION, f"--out={root / 'result.json'}"])
    shutil.copy(root / "result.json", HERE)
    first = (root / "result.episodes.jsonl").read_text().partition("\n")[0]
    (HERE / "result.episodes.jsonl").write_text(first + "\n")
    export([str(root / "run"), f"--out={root / 'export'}"])
    shutil.copy(root / "export/prompts.json", HERE)
    FitCLI([*fit, "--trainer.max_epochs=3"]).fit()
    expected = {
        "prompts": prompt_digests(make_task, "opening"),
        "evaluation": replies_in(root / "result.episodes.jsonl"),
        **{k: replies_in(root / f"run/episodes/{k}.jsonl") for k in ("00000-val", "00003-train")},
    }
    (HERE / "expected.json").write_text(json.dumps(expected, indent=0) + "\n")


if __name__ == "__main__":
    main()
