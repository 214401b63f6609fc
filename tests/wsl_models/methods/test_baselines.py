"""LOST, TokenCut and CAM, against their plain definitions."""

import json
import runpy
import sys

import numpy as np
import pytest
import scipy.linalg
import torch

from tests.helpers import ROOT, SMALL, as_settings
from wsl_models import backbone
from wsl_models.features.shaped import KeyEncoder
from wsl_models.inference.prediction import Prediction
from wsl_models.methods.cam.method import Cam
from wsl_models.methods.discovery import DiscoveryPipeline
from wsl_models.methods.lost.method import Lost, LostConfig
from wsl_models.methods.tokencut.method import TokenCut, TokenCutConfig


def keys_of(seed):
    """An object of 12 patches among 60."""
    random = np.random.default_rng(seed)
    return (
        random.normal(size=(2, 16))[(random.permutation(60) < 12).astype(int)] + random.normal(size=(60, 16))
    ).astype(np.float32)


@pytest.mark.parametrize("seed", range(8))
def test_tokencut_cuts_the_second_eigenvector_at_its_mean(seed):
    units = (keys := keys_of(seed)) / np.linalg.norm(keys, axis=1, keepdims=True)
    edges = np.where(units @ units.T > 0.2, 1, 1e-5)
    degrees = np.diag(edges.sum(axis=1))
    vector = scipy.linalg.eigh(degrees - edges, degrees, subset_by_index=[1, 1])[1][:, 0]
    side, peak = vector > vector.mean(), np.abs(vector).argmax()
    (found,) = TokenCut(TokenCutConfig(), 16, 2).foreground(torch.from_numpy(keys)[None]).numpy()

    assert (found > 0).tolist() == (side == side[peak]).tolist()
    assert vector[found.argmax()] == pytest.approx(vector[peak])  # Patches with the same edges tie.


@pytest.mark.parametrize("seed", range(8))
def test_lost_grows_from_the_patch_of_the_lowest_degree(seed):
    products = (keys := keys_of(seed)) @ keys.T
    order = np.argsort((products > 0).sum(axis=1), kind="stable")
    joined = [at for at in order[:10] if products[order[0], at] > 0]
    (found,) = Lost(LostConfig(candidates=10), 16, 2).foreground(torch.from_numpy(keys)[None]).numpy()

    assert ((found > 0).tolist(), found.argmax()) == ((products[joined].sum(axis=0) > 0).tolist(), order[0])


def test_the_object_is_the_piece_that_holds_the_seed():
    scores = torch.tensor([[[0.5, 0.5, 0], [0.5, 0, 1], [0, 0, 0.5]]])
    found = DiscoveryPipeline.foreground(None, None, Prediction(scores, None, None, None, None))
    assert found.tolist() == [[0, 0, 0], [0, 0, 1], [0, 0, 1]]


def test_keys_are_the_last_blocks(tiny_backbone):
    encoder, images = (
        KeyEncoder(backbone.describe(tiny_backbone)),
        torch.randint(256, (1, 16, 24, 3), dtype=torch.uint8),
    )
    last, seen = encoder.vit.blocks[-1], []
    last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    found = encoder(images).float()

    torch.testing.assert_close(
        found[0, 1:, :-1], last.attn.qkv(last.norm1(seen[0]))[0, 2:, 32:64], atol=2e-3, rtol=2e-3
    )


def test_a_cams_mean_is_its_classs_logit():
    model, tokens = Cam(None, 4, 3), torch.randn(2, 10, 5)
    torch.nn.init.normal_(model.classifier.weight), torch.nn.init.zeros_(model.classifier.bias)
    own, told = model.predict(tokens), model.predict(tokens, torch.eye(3)[[2, 2]])

    torch.testing.assert_close(own.maps_BKHW.mean(dim=(1, 2, 3)), own.logits_BC.amax(dim=1))
    torch.testing.assert_close(told.maps_BKHW.mean(dim=(1, 2, 3)), own.logits_BC[:, 2])


@pytest.mark.slow
def test_table_4_has_our_rows_beside_the_papers(tiny_dataset, tiny_backbone, monkeypatch, capsys, tmp_path):
    settings = as_settings(SMALL | {"backbone": tiny_backbone, "steps": 2})
    monkeypatch.setattr(
        sys, "argv", ["job", "--data", str(tiny_dataset.location), "--paper", "cub", "--json", *settings]
    )
    with pytest.raises(SystemExit, match="0"):
        runpy.run_path(ROOT / "jobs/trilite_table4.py", run_name="__main__")
    table = json.loads(capsys.readouterr().out)

    assert [row["settings"] for row in table["rows"]] == [
        {"recipe": name} for name in ("cam", "lost", "tokencut", "trilite")
    ]
    assert table["reported"]["LOST"] == {"top1_loc_max": 71.3, "gt_loc_max": 89.7}
    assert len(list(tmp_path.glob("workspace/features/*/about.json"))) == 4  # Keys and tokens, at two sizes.
