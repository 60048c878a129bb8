#!/bin/bash
# Two nodes of four GPUs. The run continues each time that the job starts.
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-node=4
#SBATCH --cpus-per-task=8
#SBATCH --mem=200G
#SBATCH --time=04:00:00
# Ten minutes before the limit, the run finishes its iteration, saves, and requeues the job.
#SBATCH --signal=USR1@600
#SBATCH --requeue
#SBATCH --open-mode=append

srun .venv/bin/python -m rwm_lit.fit --config conf/full.yaml --ckpt_path last \
    --trainer.num_nodes "$SLURM_NNODES" --trainer.devices "$SLURM_NTASKS_PER_NODE"
