#!/usr/bin/env python3
"""TriLite on OpenImages, as published. Pack a dataset named `openimages`, then:

ray job submit jobs/trilite_openimages.py
ray job submit --working-dir . -- python jobs/trilite_openimages.py --name RUN key=value
"""

from orchestrator.cli import job

if __name__ == "__main__":
    job("trilite_openimages", data="openimages")
