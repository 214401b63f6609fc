"""Which of this machine's devices torch can run on, and at what precision."""

import contextlib
import glob
import os
import re
import warnings
from typing import Literal, NamedTuple, cast

import torch

from data_prep.errors import UserError
from data_prep.events import Note, Reporter
from wsl_models.runtime.torch_internals import cpu_has_bf16, has_int8

Precision = Literal["bf16", "fp16", "fp32", "int8"]
FAST_FP16, FAST_BF16 = (7, 0), (8, 0)
"""The first GPUs whose tensor cores have each."""


class Gpus(NamedTuple):
    usable: list[int]
    fault: str | None = None
    """Why torch cannot run on the others, with the mend."""


def _has_code_for(capability: tuple[int, int]) -> bool:
    """Machine code serves later GPUs of its own generation, and PTX serves all later ones."""
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(major), int(minor)) <= capability and (kind == "compute" or int(major) == capability[0])
        for kind, major, minor in built
    )


def _why_no_cuda() -> str | None:
    """None on a machine that has no GPU, or whose GPUs the user hid."""
    if torch.backends.mps.is_available():
        return "wslab does not run on Apple's GPUs."
    visible = os.environ.get("CUDA_VISIBLE_DEVICES") not in ("", "-1")
    if not torch.cuda.device_count() and not (visible and glob.glob("/dev/nvidia[0-9]*")):
        return None
    cause = "CUDA is not available"
    try:
        torch.cuda.init()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).split(". ")[0].strip(". \n")
    return (
        f"torch {torch.__version__} cannot use the GPU ({cause}). "
        "Update NVIDIA's driver, or install a torch that is built for the CUDA version in `nvidia-smi`."
    )


def find_gpus() -> Gpus:
    """This takes no memory on any GPU."""
    with warnings.catch_warnings(action="ignore"):  # torch warns of the same faults, at length.
        count, capabilities = torch.cuda.device_count() if torch.cuda.is_available() else 0, []
        with contextlib.suppress(RuntimeError):
            capabilities = [torch.cuda.get_device_capability(number) for number in range(count)]
        if not capabilities:
            return Gpus([], _why_no_cuda())
    usable = [number for number, capability in enumerate(capabilities) if _has_code_for(capability)]
    for number, (major, minor) in enumerate(capabilities):
        if number not in usable:
            return Gpus(
                usable,
                f"torch {torch.__version__} has no code for GPU {number}, a {torch.cuda.get_device_name(number)} "
                f"(sm_{major}{minor}). Install a torch that is built for it: pytorch.org lists them.",
            )
    return Gpus(usable)


def gpu_failure(number: int) -> str | None:
    """What goes wrong when a kernel is run on a GPU."""
    try:
        torch.ones(1, device=f"cuda:{number}").sum().item()
    except (RuntimeError, AssertionError) as error:
        return f"GPU {number} fails ({str(error).splitlines()[0]}). Check `nvidia-smi`."
    return None


def fallback_note(fault: str, gpus: int) -> str:
    return f"{fault} Going on with the {'other GPUs' if gpus else 'CPU'}."


def local_device(device: str, report: Reporter = lambda note: warnings.warn(str(note), stacklevel=2)) -> torch.device:
    """This machine's device for `auto`, `cpu` or `cuda`."""
    if device == "cpu":
        return torch.device("cpu")
    usable, fault = find_gpus()
    for number in usable:
        if (fault := gpu_failure(number)) is None:
            return torch.device("cuda", number)
    if device == "cuda":
        raise UserError(f"{fault or 'torch sees no GPU on this machine.'} To run on the CPU, use the device cpu.")
    if fault:
        report(Note(fallback_note(fault, gpus=0)))
    return torch.device("cpu")


def precision_on(device: torch.device, asked: str = "auto", quantize: bool = False) -> Precision:
    """Under `auto`, 16 bits only where the hardware has the instructions: emulating them is far slower than fp32.

    With `quantize`, a CPU that lacks them takes int8.
    """
    if asked == "int8" and not (device.type == "cpu" and has_int8()):
        raise UserError("precision=int8 runs only on x86 CPUs with AVX2. Use precision=auto, or device=cpu on one.")
    if asked != "auto":
        return cast(Precision, asked)
    if device.type != "cuda":
        return "bf16" if cpu_has_bf16() else "int8" if quantize and has_int8() else "fp32"
    capability = torch.cuda.get_device_capability(device)
    return "bf16" if capability >= FAST_BF16 else "fp16" if capability >= FAST_FP16 else "fp32"
