#!/usr/bin/env python3
"""TriLite on its paper's three backbones, on a dataset named `cub`.

python jobs/trilite_backbones.py [--data DATASET] [key=value ...]
"""

from orchestrator.cli import sweep_job

if __name__ == "__main__":
    sweep_job("trilite_cub", "cub", "trilite-backbones", "features=cache", "backbone=dinov2,dino,deit", "seed=0,1,2")
