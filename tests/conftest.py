import contextlib
import gc
import json
import os
import shutil
import subprocess
import tarfile
import uuid
from pathlib import Path

import pytest
from hypothesis import settings

from benchmarks import services
from benchmarks.sources import save_tiny_backbone
from data_prep.errors import UserError
from data_prep.storage import locate
from orchestrator.cli import main
from tests.helpers import ROOT, SMALL, as_settings, packed, spec_for, voc_files, write, wsol_files
from tests.services import isolated_environment
from wsl_models.runtime.process import limit_spinning

gc.set_threshold(50_000)  # As the command does.
limit_spinning()  # For the processes that run the tests side by side.
if not os.environ.get("WSLAB_TEST_GPU"):
    os.environ["CUDA_VISIBLE_DEVICES"] = ""  # The other tests' workers and tolerances are those of a CPU.
    collect_ignore = ["wsl_models/runtime/test_cuda.py"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.skipped and os.environ.get("WSLAB_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"No test may be skipped here: {report.longrepr[-1]}"
    return report


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path):
    """No test sees the user's services, credentials, cluster or workspace."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "RAY_ADDRESS", "RAY_API", "MLFLOW_TRACKING", "WSLAB_")) and "TEST" not in name:
            monkeypatch.delenv(name)
    for name, value in isolated_environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    if not os.environ.get("WSLAB_TEST_DATA"):
        pytest.skip("WSLAB_TEST_DATA does not name the folder of benchmark subsets")
    return Path(os.environ["WSLAB_TEST_DATA"])


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("weed"):
        pytest.skip("SeaweedFS (weed) is not on PATH")
    with services.s3_server(tmp_path_factory.mktemp("seaweed")) as variables:
        yield variables


@pytest.fixture
def s3(s3_server, _isolated, monkeypatch):
    """An empty folder on a real S3 server."""
    for name, value in s3_server.items():
        monkeypatch.setenv(name, value)
    folder = locate(f"s3://wslab-tests/{uuid.uuid4().hex}")
    with folder.client() as client:
        if not client.list_buckets()["Buckets"]:
            client.create_bucket(Bucket=folder.bucket)
    return folder


@pytest.fixture(params=["disk", "s3"])
def place(request, tmp_path):
    return request.getfixturevalue("s3") if request.param == "s3" else locate(tmp_path / "place")


@pytest.fixture(scope="session")
def own_mounts():
    """The start of a command that runs with a small, empty disk over a folder."""
    isolate = ["unshare", "--mount", "--map-root-user"]
    if not shutil.which("unshare") or subprocess.run([*isolate, "true"]).returncode:
        pytest.skip("needs unshare, and the right to make a mount namespace")
    return lambda folder, size: [
        *isolate,
        "sh",
        "-c",
        f'mount -t tmpfs -o size={size} tmpfs "$0" && exec "$@"',
        str(folder),
    ]


@pytest.fixture
def pack_files(tmp_path):
    """Write files to a new folder and pack it."""

    def run(files, source="", **options):
        folder = tmp_path / uuid.uuid4().hex
        return packed(write(folder / "source", files) / source, folder / "dataset", **options)

    return run


@pytest.fixture
def refusal(pack_files):
    def run(files, source="", **options):
        with pytest.raises(UserError) as caught:
            pack_files(files, source, **options)
        return str(caught.value)

    return run


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Returns its status, output and error output."""

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        return (ended.value.code, *capsys.readouterr())

    return run


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """A two-block ViT with a register token, saved as timm saves one."""
    shape = {"embed_dim": 32, "depth": 2, "num_heads": 2, "patch_size": 8, "img_size": 32, "reg_tokens": 1}
    return save_tiny_backbone(tmp_path_factory.mktemp("backbone"), **shape)


@pytest.fixture(scope="session")
def tiny_source(tmp_path_factory):
    return write(tmp_path_factory.mktemp("source"), wsol_files({"train": 23, "val": 5, "test": 7}))


@pytest.fixture(scope="session")
def tiny_dataset(tiny_source, tmp_path_factory):
    return packed(tiny_source, tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def tiny_voc(tmp_path_factory):
    return packed(write(tmp_path_factory.mktemp("source"), voc_files()), tmp_path_factory.mktemp("dataset"))


@pytest.fixture(scope="session")
def _version_1(tmp_path_factory):
    with tarfile.open(ROOT / "tests/stored/v1/everything.tar.xz") as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("v1"), filter="data")
    return folder


@pytest.fixture
def version_1(_version_1, tmp_path):
    """The current folder holds what format version 1 wrote: see tests/stored/README.md."""
    shutil.copytree(_version_1, tmp_path, dirs_exist_ok=True)
    for file in tmp_path.rglob("*.json"):
        if "{here}" in file.read_text():
            file.write_text(file.read_text().replace("{here}", str(tmp_path)))
    return json.loads((tmp_path / "expected.json").read_text())


@pytest.fixture
def tiny_spec(tiny_dataset, tiny_backbone):
    def spec(recipe="trilite", dataset=tiny_dataset, **settings):
        return spec_for(dataset, recipe, **SMALL | {"backbone": tiny_backbone, "steps": 10} | settings)

    return spec


@pytest.fixture
def small(tiny_backbone):
    """Settings for a TriLite run of a moment, as typed."""
    return as_settings(SMALL | {"backbone": tiny_backbone})


@pytest.fixture(scope="session")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")

    @contextlib.contextmanager
    def page():
        with sync_playwright() as playwright:
            only_loopback = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
            yield playwright.chromium.launch(executable_path=chromium, args=[only_loopback]).new_page()

    return page
