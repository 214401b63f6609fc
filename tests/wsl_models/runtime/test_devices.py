"""The choice of device and precision, with torch's answers about GPUs stood in for."""

import pytest
import torch
from torch.testing import assert_close

from data_prep.errors import UserError
from data_prep.events import Note
from orchestrator.compute.executor import usable_capacity
from orchestrator.compute.placement import Request
from orchestrator.compute.ray_session import _usable_gpus
from orchestrator.compute.work import Work
from tests.helpers import Recorder
from wsl_models import backbone
from wsl_models.backbone import kernels
from wsl_models.methods.registry import all_recipes
from wsl_models.runtime import devices
from wsl_models.runtime.distributed import WorkerGroup

CPU = torch.device("cpu")
V100, T4, A10G, P4 = (7, 0), (7, 5), (8, 6), (6, 1)


@pytest.fixture
def machine(monkeypatch):
    def with_gpus(*capabilities, driver_error=None):
        def init():
            raise RuntimeError(driver_error)

        answers = {
            "is_available": lambda: bool(capabilities) and not driver_error,
            "device_count": lambda: len(capabilities),
            "init": init,
            "get_arch_list": lambda: ["sm_75", "sm_80", "sm_90a", "sm_100", "compute_120"],
            "get_device_capability": lambda which: capabilities[getattr(which, "index", which)],
            "get_device_name": lambda which: "Some GPU",
        }
        for name, answer in answers.items():
            monkeypatch.setattr(torch.cuda, name, answer)
        monkeypatch.setattr(devices, "gpu_failure", lambda number: None)

    return with_gpus


def placed(device):
    request, recorder = Request(None, device, 64), Recorder()
    return request.place(usable_capacity(request, False, recorder)), recorder.notes


def test_a_machine_with_no_gpu_says_nothing(machine):
    machine()

    assert (placed("auto")[0].device, placed("auto")[1]) == ("cpu", [])


def test_a_mac_trains_on_its_cpu(machine, monkeypatch):
    machine()
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    placement, (note,) = placed("auto")

    assert (placement.device, "Apple" in note, _usable_gpus()) == ("cpu", True, [])


@pytest.mark.parametrize(
    ("gpu", "driver_error", "cause"),
    [
        (V100, None, "no code for GPU 0, a Some GPU (sm_70)"),
        (A10G, "The driver is too old. Go to", "(The driver is too old)"),
    ],
)
def test_auto_says_why_it_leaves_a_gpu_out_and_cuda_is_refused(gpu, driver_error, cause, machine):
    machine(gpu, driver_error=driver_error)
    placement, (note,) = placed("auto")

    assert (placement.device, cause in note, note.endswith("with the CPU.")) == ("cpu", True, True)
    assert devices.local_device("auto", (notes := []).append) == CPU
    assert notes == [Note(note)]
    assert placed("cpu")[1] == []
    for refused in (placed, devices.local_device):
        with pytest.raises(UserError) as caught:
            refused("cuda")
        assert cause in str(caught.value)


def test_only_the_usable_gpus_of_a_machine_are_counted(machine, monkeypatch):
    machine(P4, A10G, (12, 1), (13, 0), (11, 0))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,6,5,4,3")

    assert (placed("auto")[0][:2], _usable_gpus()) == ((3, "cuda"), ["6", "5", "4"])
    assert devices.local_device("auto") == torch.device("cuda:1")


def test_a_gpu_on_which_no_kernel_runs_is_left(machine, monkeypatch):
    machine(A10G)
    monkeypatch.setattr(devices, "gpu_failure", lambda number: "GPU 0 fails.")

    assert devices.local_device("auto", (notes := []).append) == CPU
    assert notes == [Note("GPU 0 fails. Going on with the CPU.")]


def test_each_gpu_gets_the_16_bits_that_it_has(machine):
    machine(P4, V100, T4, A10G)

    assert [devices.precision_on(torch.device("cuda", at)) for at in range(4)] == ["fp32", "fp16", "fp16", "bf16"]


@pytest.mark.parametrize(("bf16", "int8", "quickest"), [(1, 1, "bf16"), (0, 1, "int8"), (0, 0, "fp32")])
def test_a_cpu_takes_int8_only_where_it_is_allowed_and_quickest(bf16, int8, quickest, monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bf16", lambda: bf16)
    monkeypatch.setattr(devices, "has_int8", lambda: int8)

    assert devices.precision_on(CPU, quantize=True) == quickest
    assert devices.precision_on(CPU) == quickest.replace("int8", "fp32")
    assert devices.precision_on(CPU, "fp32", quantize=True) == "fp32"
    with pytest.raises(UserError, match="only on x86 CPUs"):
        devices.precision_on(torch.device("cuda", 0) if int8 else CPU, "int8")


def test_fp16_is_close_to_fp32_on_a_real_backbone():
    images = torch.randint(256, (1, 56, 56, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    exact, quick = (
        backbone.FrozenBackbone(backbone.describe("dinov2"), CPU, p)(images).float() for p in ("fp32", "fp16")
    )

    assert 0 < (quick - exact).norm() / exact.norm() < 0.01


def test_fp16_gives_way_where_it_overflows_or_a_gradient_is_needed():
    def product(value):
        return kernels.at_precision(lambda: torch.full((2, 2), value) @ torch.full((2, 2), value), CPU, "fp16")

    with torch.no_grad():
        assert product(2.0).dtype == torch.float16
        assert_close(product(300.0), torch.full((2, 2), 180_000.0))
    assert product(2.0).dtype == torch.float32


def test_memory_that_an_earlier_trial_freed_counts_as_free(monkeypatch):
    free = [1e9]
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: free.append(10e9))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (free[-1], 12e9))

    assert WorkerGroup(torch.device("cuda")).spare_bytes() == 7e9


@pytest.mark.parametrize("recipe", all_recipes())
def test_running_out_of_memory_names_the_recipes_own_settings(recipe, tiny_dataset):
    def fail(context):
        raise torch.OutOfMemoryError

    config = all_recipes()[recipe].config
    with pytest.raises(UserError, match=f"Lower {config.memory_keys[0]}= or") as caught:
        Work(fail, tiny_dataset.location, tiny_dataset.location, config.memory_keys)(WorkerGroup(CPU), 2, Recorder())
    assert {word[:-1] for word in str(caught.value).replace(",", "").split() if "=" in word} <= set(dict(config))
