#!/usr/bin/env python3
"""TriLite's Table 3, on a dataset named `cub`: two maps or three, without and with the adversarial loss.

python jobs/trilite_table3.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

if __name__ == "__main__":
    sweep_job(
        "trilite_cub", "cub", "trilite-table3", "features=cache", "head=binary,three", "alpha=0,default", "seed=0,1,2"
    )
