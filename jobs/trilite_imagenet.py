#!/usr/bin/env python3
"""TriLite on ImageNet-1K, as published. Pack a dataset named `imagenet`, then:

ray job submit jobs/trilite_imagenet.py
ray job submit --working-dir . -- python jobs/trilite_imagenet.py --name RUN key=value
"""

from orchestrator.cli import job

if __name__ == "__main__":
    job("trilite_imagenet", data="imagenet")
