"""Write a run's policy as a folder that plain transformers loads, and check its logits.

By default adapters are merged, and the weights are fp32.
"""

import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from rwm_lit.cli.common import ArgumentParser, command, quiet_libraries
from rwm_lit.errors import UserError, log

EXACT = "--trainer.accelerator=cpu", "--model.backbone.precision=fp32"


def export(arguments: Sequence[str] | None = None) -> None:
    parser = ArgumentParser("export", __doc__)
    parser.add_argument("run", help="a run folder or a checkpoint")
    parser.add_argument("--out", type=Path, required=True, metavar="DIR", help="new or empty")
    parser.add_argument("--adapter", action="store_true", help="write only the adapter, for PEFT")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    args, options = parser.parse_with_settings(arguments, {"--ckpt_path": "it in place of the run"})
    out = args.out.expanduser().resolve()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out} is already in use: choose another --out")
    quiet_libraries()
    import torch

    from rwm_lit.runs.export import Form, check_adapter, export_policy
    from rwm_lit.setup.stored import StoredPolicy, find_checkpoint

    if not (info := find_checkpoint(args.run)):
        raise UserError(f"there is no run or checkpoint at {args.run}")
    policy = StoredPolicy.open(args.run, [*options, *EXACT])
    agent, form = policy.settings.model, Form(args.adapter, getattr(torch, args.dtype))
    if form.adapter:
        check_adapter(agent.backbone)
    out.parent.mkdir(parents=True, exist_ok=True)
    spec, loaded = policy.load()
    distance = export_policy(
        loaded.engine.actor, spec, agent.backbone, agent.sampling, info, out, form
    )
    log.info(
        "wrote %s; in plain transformers its log-probabilities are within %.0e of the trained "
        "policy's, and its KL divergence is %.0e a token",
        out,
        *distance,
    )


if __name__ == "__main__":
    with command():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so it cleans up
        export()
