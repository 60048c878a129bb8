"""Several runs in one process group, to start it only once: run_fits.py '[[FOLDER, ARG, ...]]'"""

import json
import sys

import torch
from helpers import fit

for arguments in json.loads(sys.argv[1]):
    fit(*arguments)
    torch.distributed.barrier()
torch.distributed.destroy_process_group()
