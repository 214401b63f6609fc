"""This process's place among the workers. Alone, each collective is the identity."""

import gc
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from data_prep.dataset import order
from data_prep.parallel import run_ahead, thread_map

MAX_LOADERS = 16
IMAGES_A_CORE = 2
"""With fewer, cores share each pass, or too many of them would stand idle."""
CPU_SPARE_BYTES = 300_000_000
GPU_SPARE_SHARE = 0.7


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        total = values.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Tensor:
        return _Sum.forward(context, gradients[0])


def is_distributed() -> bool:
    return dist.is_available() and dist.is_initialized() and dist.get_world_size() > 1


def global_sum(values: Tensor) -> Tensor:
    """The sum over workers, with a gradient, on CPUs and GPUs alike."""
    return _Sum.apply(values) if is_distributed() else values


def core_map[Task, Value](function: Callable[[Task], Value], tasks: Iterable[Task]) -> Iterator[Value]:
    """`map` on a thread for each of torch's cores. Each keeps to one core, or they would all want every core."""
    cores = torch.get_num_threads()

    def on_one_core(task: Task) -> Value:
        if torch.get_num_threads() > 1:
            torch.set_num_threads(1)
        return function(task)

    try:
        yield from thread_map(on_one_core, tasks, cores) if cores > 1 else map(function, tasks)
    finally:
        torch.set_num_threads(cores)  # The default for threads that start later.


def even_parts(count: int, most: int) -> int:
    """How many tasks of up to `most` items give every core the same work."""
    cores = torch.get_num_threads()
    return min(cores * math.ceil(count / (cores * most)), count)


@dataclass(frozen=True)
class WorkerGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls, device: torch.device) -> WorkerGroup:
        return cls(device, dist.get_rank(), dist.get_world_size()) if is_distributed() else cls(device)

    @property
    def loaders(self) -> int:
        """Threads that read ahead. On a CPU they share the cores with the model, so few are worth having."""
        return min(torch.get_num_threads(), MAX_LOADERS if self.device.type == "cuda" else 2)

    def spare_bytes(self) -> float:
        """Device memory for features. On a CPU the system's file cache does nearly as well, so this is small."""
        if self.device.type != "cuda":
            return CPU_SPARE_BYTES
        gc.collect()
        torch.cuda.empty_cache()  # What an earlier trial in this process freed would otherwise count as taken.
        return GPU_SPARE_SHARE * torch.cuda.mem_get_info(self.device)[0]

    def has_a_core_each(self, images: int) -> bool:
        """Whether to give each core its own images. Cores that share a pass wait for each other at every layer."""
        return self.device.type == "cpu" and 1 < torch.get_num_threads() <= images / IMAGES_A_CORE

    def share(self, count: int) -> slice:
        """This worker's run of `count` items."""
        return order.share(count, self.rank, self.size)

    def barrier(self) -> None:
        global_sum(torch.zeros(1, device=self.device)).item()

    def gather[Value](self, value: Value) -> list[Value]:
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def from_first[Value](self, compute: Callable[[], Value]) -> Value:
        """One answer for all, where workers might otherwise each get their own."""
        box: list[Any] = [compute() if self.rank == 0 else None]
        if self.size > 1:
            dist.broadcast_object_list(box)
        answer: Value = box[0]
        return answer

    def staged(self, loaded: Tensor) -> Tensor:
        """Pinned, where that lets the copy to the device overlap its work."""
        if self.device.type != "cuda":
            return loaded
        with torch.cuda.device(self.device):  # A loader thread would otherwise use the first GPU.
            return loaded.pin_memory()

    def staging(self, *shape: int) -> Tensor:
        """Bytes to fill, which `staged` then need not copy."""
        if self.device.type != "cuda":
            return torch.empty(shape, dtype=torch.uint8)
        with torch.cuda.device(self.device):
            return torch.empty(shape, dtype=torch.uint8, pin_memory=True)

    def fetched(self, results: Iterable[Tensor]) -> Iterator[Tensor]:
        """Results on the host. A GPU starts on the next one before this one is waited for."""
        if self.device.type != "cuda":
            yield from (result.cpu() for result in results)
            return
        stream = torch.cuda.current_stream(self.device)
        for copy, done in run_ahead(((r.to("cpu", non_blocking=True), stream.record_event()) for r in results), 1):
            done.synchronize()
            yield copy
