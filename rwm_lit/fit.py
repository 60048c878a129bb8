"""`python -m rwm_lit.fit --config conf/quickstart.yaml` trains an agent."""

import logging
import os
import signal
import sys
import warnings

from rwm_lit.errors import UserError

log = logging.getLogger("rwm_lit")


def main() -> None:
    # By default OpenMP's idle threads spin for so long that one other busy program makes a small
    # model many times slower. It reads this when torch loads, hence the late imports.
    os.environ.setdefault("GOMP_SPINCOUNT", "2000")
    from lightning.pytorch.utilities.exceptions import SIGTERMException
    from tqdm.contrib.logging import logging_redirect_tqdm

    from rwm_lit.callbacks.stopping import Stopped
    from rwm_lit.cli import FitCLI

    _tidy_terminal()
    try:
        with logging_redirect_tqdm([log]):
            FitCLI().fit()
    except UserError as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(2)
    except Stopped:
        log.info("stopped; continue with --ckpt_path last")
        raise
    except SIGTERMException:  # just before `Stopping` took over; Lightning would exit 0
        sys.exit(128 + signal.SIGTERM)


def _tidy_terminal() -> None:
    import transformers

    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.propagate = False
    for library in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("bitsandbytes").setLevel(logging.ERROR)  # it misses a kernel that is not used
    transformers.logging.disable_progress_bar()
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch


if __name__ == "__main__":
    main()
