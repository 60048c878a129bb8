"""Write a run's policy as a folder that plain transformers loads, and check its logits.

Adapters are merged, and the weights are fp32.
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
    args, options = parser.parse_with_settings(arguments, {"--ckpt_path": "it in place of the run"})
    out = args.out.expanduser().resolve()
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise UserError(f"{out} is already in use: choose another --out")
    quiet_libraries()
    from rwm_lit.runs.export import export_policy
    from rwm_lit.setup.stored import StoredPolicy, find_checkpoint

    if not (info := find_checkpoint(args.run)):
        raise UserError(f"there is no run or checkpoint at {args.run}")
    policy = StoredPolicy.open(args.run, [*options, *EXACT])
    out.parent.mkdir(parents=True, exist_ok=True)
    spec, loaded = policy.load()
    gap = export_policy(loaded.engine.actor, spec, policy.settings.model.sampling, info, out)
    log.info("wrote %s; in plain transformers its log-probabilities are within %.0e", out, gap)


if __name__ == "__main__":
    with command():
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so it cleans up
        export()
