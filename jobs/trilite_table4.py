#!/usr/bin/env python3
"""TriLite's Table 4, on a dataset named `cub`: its baselines and TriLite, all on a frozen DINO ViT-S/16.

python jobs/trilite_table4.py [--data DATASET] [--paper cub|imagenet] [--format latex] [key=value ...]
"""

from orchestrator.cli.tables import table_job

SETTINGS = ["backbone=dino", "test_size=448", "quantize=false"]
METRICS = ("top1_loc_max", "top5_loc_max", "gt_loc_max")
REPORTED = {
    "cub": {"LOST": (71.3, None, 89.7), "TokenCut": (73.4, 87.5, 91.1), "TriLite": (76.3, 91.1, 95.9)},
    "imagenet": {"LOST": (49.0, None, 60.0), "TokenCut": (54.4, 63.9, 66.8), "TriLite": (58.4, 69.7, 73.2)},
}

if __name__ == "__main__":
    table_job(["cam", "lost", "tokencut", "trilite"], SETTINGS, METRICS, REPORTED)
