"""How much each rank's memory grows while a checkpoint is saved, on CPU ranks under Linux.

python benchmarks/saving.py [--trainer.devices N]
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import stock_step
from iteration import quiet
from memory import process_status
from workload import model_folder

from rwm_lit.setup.trainer import FitCLI
from rwm_lit.utils import allocator, distributed

stock_step.SIZES["medium"] = stock_step.SIZES["toy"] | {"mlp": 4096, "layers": 8, "vocab": 32768}
SETTINGS = {
    "trainer.accelerator": "cpu",
    "trainer.devices": 4,
    "trainer.max_epochs": 1,
    "trainer.enable_progress_bar": False,
    "data.episodes": 4,
    "data.val_episodes": 4,
    "data.env.max_turns": 1,
    "model.backbone.image_size": 56,
    "model.sampling.max_reply_tokens": 2,
    "model.sampling.val_max_reply_tokens": 2,
}


def measure(folder: Path) -> None:
    options = [f"--{name}={x}" for name, x in SETTINGS.items()]
    places = f"--model.backbone.name={os.environ['MODEL']}", f"--run_dir={folder}"
    run, growth = FitCLI(["--config=conf/full.yaml", *options, *places, *sys.argv[1:]]), []
    save = run.trainer.save_checkpoint

    def measured(*args, **kwargs) -> None:
        allocator.release_freed_memory()
        Path("/proc/self/clear_refs").write_text("5")
        before = process_status("VmRSS")
        save(*args, **kwargs)
        growth.append(round((process_status("VmHWM") - before) / 1e6))

    run.trainer.save_checkpoint = measured
    run.fit()
    by_rank = distributed.all_gather(growth[-1])  # that save has the moments
    shard = run.spec.plan.footprint.checkpoint(run.spec.plan.savings) / len(by_rank)
    if run.trainer.is_global_zero:
        print(json.dumps({"own_shard_mb": round(shard / 1e6), "growth_mb_by_rank": by_rank}))
    distributed.shutdown()


if __name__ == "__main__":
    quiet()
    if "MODEL" in os.environ:  # Lightning starts this script again for each further rank
        measure(Path(os.environ["RUN"]))
    else:
        with model_folder("medium", "cpu") as model, tempfile.TemporaryDirectory() as folder:
            own = {"MODEL": str(model), "RUN": folder, "OMP_NUM_THREADS": "1"}
            sys.exit(subprocess.call([sys.executable, *sys.argv], env=os.environ | own))
