import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torch.testing import assert_close

from data_prep.errors import UserError
from data_prep.images import decode
from data_prep.storage import LocalLocation
from tests.helpers import Recorder, context_for, encoded, packed, picture, trained, write, wsol_files
from wsl_models import backbone, run
from wsl_models.context import RunContext
from wsl_models.features.cache import require_room
from wsl_models.features.quantize import Quantizer
from wsl_models.features.views import View
from wsl_models.methods.trilite.method import TriLiteMethod
from wsl_models.runtime import distributed


@pytest.fixture
def backbone_images(monkeypatch):
    """The number of images in each call of the backbone, with two images to a file of the cache."""
    calls, real = [], backbone.FrozenBackbone.__call__
    monkeypatch.setattr(backbone.FrozenBackbone, "__call__", lambda self, x: calls.append(len(x)) or real(self, x))
    monkeypatch.setattr("wsl_models.features.cache.CHUNK_BYTES", 2 * 17 * 33 * 2)
    return calls


def test_the_backbone_runs_once_a_view_for_all_runs(tiny_spec, tiny_dataset, tmp_path, backbone_images):
    timed = 1 + run.TIMED_IMAGES
    trained(tiny_spec(views=2), tiny_dataset, tmp_path, "first")
    assert sum(backbone_images) == 2 * 23 + 7 + timed
    trained(tiny_spec(views=3, seed=1, alpha=9), tiny_dataset, tmp_path, "second")
    assert sum(backbone_images) == 3 * 23 + 7 + 2 * timed


def test_an_interrupted_or_deleted_cache_is_completed(tiny_spec, tiny_dataset, tmp_path, backbone_images):
    context = context_for(tiny_dataset, tmp_path)
    (cache,) = TriLiteMethod(tiny_spec(), context).caches()
    cache.build(context.group, context.report)
    rows = torch.arange(23).numpy()
    expected = cache.load(rows)
    (cache.folder / "0000003.tokens").delete()
    (cache.folder / "0000011.tokens").write(b"cut")
    backbone_images.clear()
    cache.build(context.group, context.report)

    assert sum(backbone_images) == 3
    (zeroed := cache.folder / "0000005.tokens").write((whole := zeroed.read())[:100] + bytes(400) + whole[500:])
    cache.files.close()
    assert_close(cache.load(rows), expected)
    assert any(zeroed.read()[100:500])
    cache.folder.delete()
    assert_close(cache.load(rows), expected)


@pytest.mark.parametrize("cores", [2, 3, 16])
def test_any_number_of_cores_gives_the_same_features(cores, tiny_spec, tiny_dataset, tmp_path, request):
    def built(cores):
        torch.set_num_threads(cores)
        context = context_for(tiny_dataset, tmp_path / str(cores))
        cache = TriLiteMethod(tiny_spec(views=2), context).caches()[1]
        cache.build(context.group, context.report)
        with ThreadPoolExecutor(1) as later:
            assert later.submit(torch.get_num_threads).result() == torch.get_num_threads() == cores
        return cache.quantizer.decode(cache.load(np.arange(23)))

    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    assert_close(built(cores), built(1), atol=2e-2, rtol=2e-2)


def test_a_cache_that_cannot_fit_is_refused_with_its_size(tiny_spec, tiny_dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(LocalLocation, "free_bytes", lambda self: 50_000)
    context = context_for(tiny_dataset, tmp_path)
    require_room(TriLiteMethod(tiny_spec(), context).caches())
    with pytest.raises(UserError, match=r"needs 5.2e-05 GB.*features=live"):
        require_room(TriLiteMethod(tiny_spec(views=2), context).caches())


@pytest.mark.slow
def test_runs_that_start_together_share_the_work(
    tiny_spec, tiny_dataset, tmp_path, place, backbone_images, monkeypatch
):
    monkeypatch.setitem(backbone.TOKENS_A_CALL, "cpu", 1)
    context = RunContext(tiny_dataset, place, distributed.WorkerGroup(torch.device("cpu")), Recorder())
    caches = [TriLiteMethod(tiny_spec(), context).caches()[0] for _ in range(3)]
    for cache in caches:
        cache.backbone(torch.zeros(1, 32, 32, 3, dtype=torch.uint8))
    backbone_images.clear()
    with ThreadPoolExecutor(3) as pool:
        missing = list(pool.map(lambda c: (c.build(context.group, context.report), c.missing())[1], caches))

    assert (missing, sum(backbone_images)) == ([[]] * 3, 23)


def test_only_added_photos_are_computed_and_the_old_cache_goes(tiny_spec, tmp_path, backbone_images):
    def built(count, folder=tmp_path):
        dataset = packed(write(tmp_path / "source", wsol_files({"train": count})), tmp_path / "dataset", replace=True)
        context = context_for(dataset, folder)
        (cache,) = TriLiteMethod(tiny_spec(dataset=dataset), context).caches()
        cache.build(context.group, context.report)
        return cache

    first, second = built(9), built(12)
    assert (sum(backbone_images), len(first.missing())) == (12, 5)
    tokens = [cache.quantizer.decode(cache.load(np.arange(12))) for cache in (second, built(12, tmp_path / "cold"))]
    assert_close(*tokens, atol=2e-3, rtol=2e-3)


@pytest.mark.parametrize("bits", [16, 8])
def test_features_held_in_memory_are_those_on_disk(bits, tiny_spec, tiny_dataset, tmp_path, monkeypatch):
    held = trained(tiny_spec(views=2, feature_bits=bits), tiny_dataset, tmp_path, "held")[0]
    monkeypatch.setattr(distributed, "CPU_SPARE_BYTES", 0)

    assert_close(trained(tiny_spec(views=2, feature_bits=bits), tiny_dataset, tmp_path)[0], held, rtol=0, atol=0)


@given(st.integers(0, 999), st.sampled_from([0, 0.01, 1, 500]))
def test_8_bits_keep_each_value_to_half_a_level_and_the_attention_whole(seed, scale):
    tokens = (scale * torch.randn(2, 5, 33, generator=torch.Generator().manual_seed(seed))).half()
    quantizer = Quantizer(8, 32)
    back = quantizer.decode(stored := quantizer.encode(tokens))

    assert stored.shape == (2, 5, 36)
    assert ((back - tokens).abs() <= tokens[..., :-1].abs().amax(-1, keepdim=True) / 250 + 1e-4).all()
    assert (back[..., -1] == tokens[..., -1]).all()


@pytest.mark.parametrize(
    ("mode", "kind", "orientation"),
    [("RGB", "JPEG", 1), ("L", "JPEG", 1), ("RGB", "JPEG", 6), ("CMYK", "JPEG", 1), ("P", "PNG", 1)],
)
def test_a_view_is_pillows_resizing_of_the_upright_photo(mode, kind, orientation):
    data = encoded(picture(size=(90, 70)).convert(mode), kind, orientation)

    np.testing.assert_allclose(
        View(32).of(data, 0).astype(int), decode(data).resize((32, 32), Image.Resampling.BILINEAR), atol=2, rtol=0
    )


def test_the_cache_on_s3_takes_a_request_or_two_for_a_chunk(s3, tiny_spec, tmp_path, backbone_images, monkeypatch):
    dataset = packed(write(tmp_path / "source", wsol_files({"train": 400})), tmp_path / "dataset")
    context, requests = RunContext(dataset, s3, distributed.WorkerGroup(torch.device("cpu")), Recorder()), []

    def count_for(machine):
        monkeypatch.setenv("WSLAB_CACHE_DIR", str(tmp_path / machine))
        requests.clear()
        (cache,) = TriLiteMethod(tiny_spec(dataset=dataset), context).caches()
        cache.build(context.group, context.report)
        before_reading = len(requests)
        for rows in np.random.default_rng(0).permutation(np.arange(800) % 400).reshape(-1, 50):
            cache.load(rows)
        return before_reading, len(requests) - before_reading

    with s3.client() as client:
        client.meta.events.register("before-send.s3", count := lambda request, **_: requests.append(request))
        (building, reading), (idle, fetching) = count_for("first"), count_for("second")
        client.meta.events.unregister("before-send.s3", count)

    assert (200 < building < 230, reading, idle, fetching) == (True, 0, 1, 200)
