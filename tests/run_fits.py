"""Several runs in one process group, to start it only once: run_fits.py '[[FOLDER, ARG, ...]]'"""

import json
import sys

import torch
from helpers import SAMPLE_TURNS, fit
from short_of_memory import ShortOfMemory

from rwm_lit.envs.gym_task import GymTask

GymTask.sample_turns = SAMPLE_TURNS  # as in the test's own process
for arguments in json.loads(sys.argv[1]):
    short = [x.removeprefix("short:") for x in arguments if x.startswith("short:")]
    options = (x for x in arguments if not x.startswith("short:"))
    fit(*options, callbacks=[ShortOfMemory(short)] * bool(short))
    torch.distributed.barrier()
torch.distributed.destroy_process_group()
