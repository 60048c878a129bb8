"""`python -m rwm_lit.fit --config conf/quickstart.yaml` trains an agent."""

import logging
import signal
import sys
import warnings

import transformers
from lightning.pytorch.utilities.exceptions import SIGTERMException
from tqdm.contrib.logging import logging_redirect_tqdm

from rwm_lit.cli import FitCLI
from rwm_lit.errors import UserError


def main() -> None:
    log = logging.getLogger("rwm_lit")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler(sys.stdout))
    log.propagate = False
    for library in "lightning.pytorch", "lightning.fabric":
        logging.getLogger(library).setLevel(logging.WARNING)
    warnings.filterwarnings("ignore", ".*LeafSpec")  # Lightning's own use of torch
    transformers.logging.disable_progress_bar()
    try:
        with logging_redirect_tqdm([log]):
            FitCLI().fit()
    except UserError as error:
        print("error:", " ".join(str(error).split()), file=sys.stderr)
        sys.exit(2)
    except SIGTERMException:  # with which Lightning would exit 0, as if the run had finished
        log.info("stopped; continue with --ckpt_path last")
        sys.exit(128 + signal.SIGTERM)


if __name__ == "__main__":
    main()
