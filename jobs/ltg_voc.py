#!/usr/bin/env python3
"""LTG, CSM and FFCAM on VOC 2012, as published. Pack a dataset named `voc`, then:

ray job submit jobs/ltg_voc.py
ray job submit --working-dir . -- python jobs/ltg_voc.py --name RUN key=value
"""

from orchestrator.cli import job

if __name__ == "__main__":
    job("ltg_voc", data="voc")
