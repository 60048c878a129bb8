"""`python -m rwm_lit.fit --config conf/quickstart.yaml` trains an agent."""

import signal
import sys

from rwm_lit.command import command, log, quiet_libraries


@command()
def main() -> None:
    from lightning.pytorch.utilities.exceptions import SIGTERMException
    from tqdm.contrib.logging import logging_redirect_tqdm

    from rwm_lit.callbacks.stopping import Stopped
    from rwm_lit.cli import FitCLI

    quiet_libraries()
    try:
        with logging_redirect_tqdm([log]):
            FitCLI().fit()
    except Stopped:
        log.info("stopped; continue with --ckpt_path last")
        raise
    except SIGTERMException:  # just before `Stopping` took over; Lightning would exit 0
        sys.exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    main()
