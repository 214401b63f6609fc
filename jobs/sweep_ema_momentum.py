#!/usr/bin/env python3
"""A search over LTG's EMA, on a dataset named `voc`. For Optuna and ASHA, add ema_momentum=0:0.999 --asha.

python jobs/sweep_ema_momentum.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

if __name__ == "__main__":
    sweep_job("ltg_voc", "voc", "ema-momentum", "ema_momentum=0,0.5,0.8,0.9,0.95,0.99,0.999")
