#!/usr/bin/env python3
"""The LTG paper's Table 9, on a dataset named `voc`: the size of the local crops.

python jobs/ltg_table9.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

if __name__ == "__main__":
    sweep_job("ltg_voc", "voc", "ltg-table9", "local_crop=64,80,96,112")
