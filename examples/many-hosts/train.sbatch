#!/bin/bash
# Submit with: sbatch train.sbatch CONFIG [--section.key VALUE ...]
# It needs jaxproof on the path, and an output that every node can write to.
#
# Under Slurm, JAX gives each task one GPU. Keep these two equal, and don't bind GPUs to tasks.
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --nodes=2
#SBATCH --time=4:00:00
#
# Five minutes before the limit, the tasks get SIGTERM and save. Submit it again to carry on.
#SBATCH --signal=TERM@300
#
# A job that was preempted starts again by itself, and resumes.
#SBATCH --requeue
#SBATCH --open-mode=append

exec srun jaxproof train "$@"
