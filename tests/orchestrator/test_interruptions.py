"""Kills and damage, done to the commands that write results.

WSLAB_TEST_KILLS sets the number of kills, and WSLAB_TEST_ALL_DAMAGE=1 does each kind of damage to every file.
"""

import itertools
import json
import multiprocessing
import os
import random
import shutil
import signal
import sys
import threading
import time

import pytest

from orchestrator.cli import main
from tests.helpers import as_settings, small_run, write

KILLS = int(os.environ.get("WSLAB_TEST_KILLS") or 8)
SIGNALS = signal.SIGKILL, signal.SIGINT, signal.SIGKILL, signal.SIGHUP
PHOTOS = {f"{name}/{at}.jpg": 10 * len(name) + at for name in ("ox", "cat", "good") for at in range(3)}


@pytest.fixture(scope="module")
def commands(tiny_backbone, tiny_voc, tmp_path_factory):
    photos, settings = (
        write(tmp_path_factory.mktemp("photos"), PHOTOS),
        as_settings(small_run("detect", tiny_backbone)[1]),
    )
    return {
        "train": ["train", "detect", "--data", tiny_voc.location, "--name", "trained", *settings],
        "label": ["label", photos, "--out", "out", "--format", "yolo", "--name", "labelled", *settings],
        "predict": ["predict", "trained", photos, "--out", "out", "--format", "voc"],
        "eval": ["eval", "trained", "--masks", "out"],
        "export": ["export", "trained", "--out", "out/model.onnx"],
    }


def results(folder):
    return {str(file.relative_to(folder)): file.read_bytes() for file in (folder / "out").rglob("*") if file.is_file()}


def command_process(arguments, folder, environment, changes, kill):
    """It signals itself after a time, or at one of its changes to the folder."""

    def count(event, details):
        is_change = event in ("os.rename", "os.remove", "os.mkdir") or (event == "open" and details[2] & os.O_CREAT)
        if is_change and (path := str(details[0])).startswith(str(folder)) and "/code/" not in path:
            changes.value += 1
            if kill and changes.value == kill[2]:
                os.kill(os.getpid(), kill[0])

    os.environ.update(environment, WSLAB_WORKSPACE=str(folder / "workspace"), TMPDIR=str(folder / "tmp"))
    os.chdir(folder)
    os.dup2(os.open(folder / "log", os.O_WRONLY | os.O_CREAT | os.O_APPEND), 2)
    os.dup2(2, 1)
    sys.modules["tempfile"].tempdir = None
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's background jobs ignore these.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    sys.addaudithook(count)
    if kill and kill[1]:
        (timer := threading.Timer(kill[1], os.kill, (os.getpid(), kill[0]))).daemon = True
        timer.start()
    main(list(map(str, arguments)))


def run(arguments, folder, kill=None):
    """In a fork of a process that has done the imports. Returns its status, seconds and changes."""
    (folder / "tmp").mkdir(parents=True, exist_ok=True)
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__, "mlflow.pyfunc", "timm", "torch.onnx", "onnxscript", "numba"])
    changes, began = context.RawValue("i"), time.monotonic()
    process = context.Process(target=command_process, args=(arguments, folder, dict(os.environ), changes, kill))
    process.start()
    process.join(240)
    process.kill()
    return process.exitcode, time.monotonic() - began, changes.value


@pytest.fixture(scope="module")
def trained(commands, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trained")
    assert run(commands["train"], folder)[0] == 0, (folder / "log").read_text()
    return folder / "workspace"


@pytest.mark.parametrize("name", ["label", "predict", "eval", "export"])
@pytest.mark.slow
def test_after_a_kill_the_same_command_gives_the_undisturbed_result(name, commands, trained, tmp_path):
    def fresh(number):
        if name != "label":
            shutil.copytree(trained, tmp_path / f"{number}/workspace")
        return tmp_path / str(number)

    status, seconds, changes = run(commands[name], straight := fresh("straight"))
    assert (status, bool(results(straight))) == (0, True), (straight / "log").read_text()
    draw, killed = random.Random(name), 0
    for number in range(max(1, round(KILLS * {"label": 0.5, "export": 0.1}.get(name, 0.2)))):
        moment = (draw.uniform(0.01, 0.8 * seconds), 0) if number % 3 == 1 else (0, draw.randint(1, changes))
        status = run(commands[name], folder := fresh(number), kill := (draw.choice(SIGNALS), *moment))[0]
        killed += status != 0
        assert run(commands[name], folder)[0] == 0, (kill, (folder / "log").read_text())
        assert results(folder) == results(straight), kill
        assert [*folder.rglob("*.partial"), *folder.rglob(".wslab-new"), *folder.glob("*/runs/*/checkpoint")] == [], (
            kill
        )
        shutil.rmtree(folder)
    print(f"{name}: {killed} of {number + 1} were killed before they ended")
    assert killed


DAMAGE = {
    "cut": lambda file, data: file.write_bytes(data[: len(data) // 2]),
    "zeroed": lambda file, data: file.write_bytes(data[: (third := len(data) // 3)] + bytes(third) + data[2 * third :]),
    "deleted": lambda file, data: file.unlink(),
}


@pytest.mark.parametrize("name", ["label", "predict", "eval", "train"])
@pytest.mark.slow
def test_damage_to_any_file_gives_the_right_result_or_names_the_file(
    name, commands, trained, cli, tmp_path, monkeypatch
):
    def outcome(folder):
        monkeypatch.chdir(folder)
        status, output, error = cli(*commands[name], "--workspace", "workspace", "--json")
        return status, results(folder) or output.partition('"cost"')[0].partition('"split"')[2], error

    (straight := tmp_path / "straight").mkdir()
    if name != "label":
        shutil.copytree(trained, straight / "workspace")
    status, expected, error = outcome(straight)
    assert (status, bool(expected)) == (0, True), error

    files = sorted(file.relative_to(straight) for file in straight.glob("workspace/**/*") if file.is_file())
    files = [file for file in files if "artifacts" not in file.parts and (straight / file).stat().st_size]
    each = itertools.product(files, DAMAGE)
    if not os.environ.get("WSLAB_TEST_ALL_DAMAGE"):
        each = zip([file for file in files if file.name != ".gitignore"], itertools.cycle(DAMAGE))
    for number, (file, damage) in enumerate(each):
        shutil.copytree(straight / "workspace", (folder := tmp_path / str(number)) / "workspace")
        DAMAGE[damage](folder / file, (folder / file).read_bytes())
        status, found, error = outcome(folder)
        is_cache = file.suffix in (".tokens", ".part") or (name == "label" and "datasets" in file.parts)
        assert (status, found) == (0, expected) or (status == 2 and file.name in error and not is_cache), error
        shutil.rmtree(folder)


@pytest.mark.parametrize("damage", DAMAGE)
def test_damage_to_a_sweep_leaves_its_table_or_names_the_file(damage, version_1, cli, tmp_path):
    expected = cli("compare", "s", "--json")[1]
    trials = [trial for row in json.loads(expected)["rows"] for trial in row["trials"]]
    folders = [tmp_path / "workspace/sweeps/s", tmp_path / "workspace/runs" / trials[0]["run"]]
    for file in [file for folder in folders for file in folder.rglob("*") if file.is_file()]:
        DAMAGE[damage](file, data := file.read_bytes())
        status, output, error = cli("compare", "s", "--json")
        file.write_bytes(data)
        assert (status == 0 and output == expected) or file.name in error, (file, error)
