#!/usr/bin/env python3
"""The LTG paper's Table 10, on a dataset named `voc`: the EMA's momentum.

python jobs/ltg_table10.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

if __name__ == "__main__":
    sweep_job("ltg_voc", "voc", "ltg-table10", "ema_momentum=0,0.1,0.9,0.99")
