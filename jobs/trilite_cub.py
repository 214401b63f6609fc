#!/usr/bin/env python3
"""TriLite on CUB-200-2011, as published. Pack a dataset named `cub`, then:

ray job submit jobs/trilite_cub.py
ray job submit --working-dir . -- python jobs/trilite_cub.py --name RUN key=value
"""

from orchestrator.cli import job

if __name__ == "__main__":
    job("trilite_cub", data="cub")
