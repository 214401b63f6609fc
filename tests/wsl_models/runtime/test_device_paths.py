"""What runs only on a GPU, tried without one, for every method in the registry."""

import math

import pytest
import torch
from torch.testing import assert_close

from data_prep.storage import locate
from tests.helpers import context_for, gradients, on_ranks, small_spec, whole_run
from wsl_models import backbone, run
from wsl_models.config import FrozenConfig
from wsl_models.features import cache
from wsl_models.methods.registry import METHODS, find_method
from wsl_models.runtime import compiling, distributed
from wsl_models.training import batches


def on_the_pretend_device(specs, dataset, folder):
    from tests.wsl_models.runtime import pretend_device

    for by_device in (backbone.TOKENS_A_CALL, cache.CALLS_A_STRIPE, batches.TASK_BYTES):
        by_device[pretend_device.NAME] = by_device["cuda"]
    found = {}
    with pretend_device.pretend_device() as device:
        with pytest.raises(RuntimeError, match="on the device and on the host"):
            torch.ones(2, 2, device=device) @ torch.ones(2, 2)
        for name, spec in specs.items():
            distributed.CPU_SPARE_BYTES = 0 if "from disk" in name else 1e9
            found[name] = whole_run(spec, dataset, folder / name, device)
            pretend_device.copied_to_host.clear()
            context = context_for(dataset, folder / name, device=device)
            run.evaluate(run.RunFiles(locate(folder / name / "run")), context, "val")
            found[name] += (max(pretend_device.copied_to_host),)
    return found


@pytest.mark.slow
def test_every_method_keeps_its_tensors_on_their_device(tiny_voc, tiny_backbone, tmp_path):
    specs = {}
    for method in METHODS:
        variants = {"": {}, " in fp16": {"precision": "fp16"}}
        if issubclass(find_method(method).config_type, FrozenConfig):
            variants[" in fp16"]["features"] = "live"
            variants[" from disk"] = {"feature_bits": 8}
        for name, settings in variants.items():
            specs[method + name] = small_spec(
                method, tiny_voc, tiny_backbone, checkpoint_seconds=0, steps=5, **settings
            )
    (found,) = on_ranks(1, tmp_path, on_the_pretend_device, specs, tiny_voc, tmp_path / "device")

    for method in METHODS:
        losses, images, shape = whole_run(specs[method], tiny_voc, tmp_path / method, torch.device("cpu"))
        assert found[method][:3] == (pytest.approx(losses, rel=1e-3), images, shape)
    assert all(math.isfinite(loss) for losses, *_ in found.values() for loss in losses.values())
    # A 40x30 image's labels come to the host, and its 21 classes' probabilities do not.
    assert found["ltg"][3] == found["segment"][3] == 40 * 30 * 4


def compiled_gradients(specs, dataset, folder, broken=None):
    """With the CPU compiled for as a GPU is. Returns each method's gradients, and what was compiled."""
    from torch._dynamo.utils import counters
    from torch._inductor import config

    compiling.COMPILED_DEVICES.add("cpu")
    if broken:
        config.cpp.cxx, config.force_disable_caches = (str(folder / "no-compiler"),), True
    if broken == "after the probe":
        compiling.compile_failure = lambda device: None
    found, graphs = [], []
    for spec in specs:
        compiling.compile_failure(torch.device("cpu"))
        counters.clear()
        found.append(gradients(spec, dataset, folder))
        graphs.append(counters["stats"]["unique_graphs"])
    return found, compiling.compile_failure(torch.device("cpu")), graphs, torch.backends.python_native.triton.enabled


@pytest.fixture
def live_specs(tiny_voc, tiny_backbone):
    return {method: small_spec(method, tiny_voc, tiny_backbone, features="live") for method in METHODS}


@pytest.mark.slow
def test_every_method_compiles_under_ddp_to_the_same_gradients(live_specs, tiny_voc, tmp_path):
    eager = [gradients(spec, tiny_voc, tmp_path) for spec in live_specs.values()]

    for found, failure, graphs, _ in on_ranks(
        2, tmp_path, compiled_gradients, list(live_specs.values()), tiny_voc, tmp_path
    ):
        assert (failure, graphs[0] > 0) == (None, True)
        assert_close(found, eager, atol=2e-4, rtol=2e-3)


@pytest.mark.parametrize("broken", ["from the start", "after the probe"])
@pytest.mark.slow
def test_with_no_compiler_a_run_goes_on_in_eager_mode(broken, live_specs, tiny_voc, tmp_path):
    ((found, failure, _, eager_uses_triton),) = on_ranks(
        1, tmp_path, compiled_gradients, [live_specs["trilite"]], tiny_voc, tmp_path, broken
    )

    assert_close(found[0], gradients(live_specs["trilite"], tiny_voc, tmp_path), atol=1e-5, rtol=1e-4)
    assert ("compiler" in str(failure)) == (broken == "from the start")
    assert not (failure and eager_uses_triton)
