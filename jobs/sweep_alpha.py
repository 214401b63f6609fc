#!/usr/bin/env python3
"""A search over TriLite's alpha, on a dataset named `cub`. For Optuna and ASHA, add alpha=1:1000:log --asha.

python jobs/sweep_alpha.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

if __name__ == "__main__":
    sweep_job("trilite_cub", "cub", "alpha", "features=cache", "alpha=0,1,3,10,30,100,300,1000")
