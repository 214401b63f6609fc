#!/usr/bin/env python3
"""A search over LTG's local crops, on a dataset named `voc`. For Optuna and ASHA, add local_crop=32:192 --asha.

python jobs/sweep_local_crop.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

if __name__ == "__main__":
    sweep_job("ltg_voc", "voc", "local-crop", "local_crop=32,48,64,96,128,160")
