#!/usr/bin/env python3
"""The LTG paper's Table 8, on a dataset named `voc`: each module added in turn, and nothing else changed.

python jobs/ltg_table8.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

ROWS = ("no/no/no", "yes/no/no", "yes/yes/no", "yes/yes/yes")

if __name__ == "__main__":
    sweep_job("ltg_voc", "voc", "ltg-table8", "ltg/csm/ffcam=" + ",".join(ROWS))
