"""`pack`, on this machine's cores or on a cluster."""

import contextlib
import functools

from data_prep.pack import PackOptions, pack
from data_prep.parallel import Mapper, process_map, thread_map
from data_prep.progress import Progress
from data_prep.reader import Dataset
from data_prep.storage import LocalLocation, Location
from orchestrator.cluster import cluster_address
from orchestrator.ray_session import connected, task_mapper
from orchestrator.workspace import Workspace

S3_READERS = 32
"""Reading a source from S3 is mostly waiting, so it takes threads, and more than there are cores."""


def pack_anywhere(
    source: Location, name: str, options: PackOptions, workspace: Workspace, progress: Progress
) -> Dataset:
    target, on_disk = workspace.dataset(name), isinstance(source, LocalLocation)
    with contextlib.ExitStack() as stack:
        mapper: Mapper = process_map if on_disk else functools.partial(thread_map, threads=S3_READERS)
        if cluster_address():
            stack.enter_context(connected())
            mapper = task_mapper(this_node_only=on_disk or isinstance(target, LocalLocation))
        packed = pack(source, target, options, mapper, progress)
    if workspace.reference(target) == target.name:
        workspace.create()
    return packed
