"""Train an agent.

usage: python -m rwm_lit.fit --config conf/quickstart.yaml [--config OVERLAY ...] [SETTING ...]

  --config FILE                  YAML settings, merged from left to right; conf/ holds the presets
  --run_dir DIR                  by default checkpoints/<config names>-seed<seed>
  --ckpt_path last|PATH          `last` continues the folder's run, or starts it
  --seed_everything N            decides all randomness
  --trainer.max_epochs N         PPO iterations
  --trainer.devices N            by default all GPUs, under FSDP
  --model.actor_lr X             and so on: any setting, by its dotted name
  --print_config                 show the merged settings
  --help_all                     explain every setting
"""

import signal
import sys

from rwm_lit.cli.common import command, quiet_libraries
from rwm_lit.errors import log


@command()
def main() -> None:
    if {"-h", "--help"} & {*sys.argv}:  # at once: the settings' own help has to load torch
        print(__doc__, end="")
        return
    from lightning.pytorch.utilities.exceptions import SIGTERMException
    from tqdm.contrib.logging import logging_redirect_tqdm

    from rwm_lit.setup.trainer import FitCLI
    from rwm_lit.training.callbacks.stopping import Stopped
    from rwm_lit.utils import distributed

    quiet_libraries()
    try:
        with logging_redirect_tqdm([log]):
            FitCLI().fit()
    except Stopped:
        log.info("stopped; continue with --ckpt_path last")
        distributed.shutdown()
        raise
    except SIGTERMException:  # in the moment when Lightning had its handler in; it would exit 0
        sys.exit(128 + signal.SIGTERM)
    distributed.shutdown()


if __name__ == "__main__":
    main()
