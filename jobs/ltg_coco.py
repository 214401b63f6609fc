#!/usr/bin/env python3
"""LTG, CSM and FFCAM on COCO 2014, as published. Pack a dataset named `coco`, then:

ray job submit jobs/ltg_coco.py
ray job submit --working-dir . -- python jobs/ltg_coco.py --name RUN key=value
"""

from orchestrator.cli import job

if __name__ == "__main__":
    job("ltg_coco", data="coco")
