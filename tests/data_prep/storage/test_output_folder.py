"""A user's folder: only our own files are replaced, and only by a whole result."""

import os
import subprocess
import sys

import pytest

from data_prep.errors import UserError
from data_prep.storage import LocalLocation, locate, partial
from data_prep.storage.output_folder import OutputFolder


def fill(folder, owner="a test", fails=False, **files):
    with (out := OutputFolder(folder, ["first", "top"], owner)).replacing():
        for name, content in files.items():
            out.write(name if name == "first" else f"top/{name}", content)
        if fails:
            raise KeyboardInterrupt


def content(folder):
    return {entry.path: (folder / entry.path).read() for entry in folder.walk(lambda name: name == ".wslab-files")}


def test_only_our_own_unchanged_files_are_replaced_or_removed(place):
    (place / "top/theirs").write(b"1")
    with pytest.raises(UserError, match="theirs was not written by wslab"):
        fill(place, a=b"1")
    (place / "top/theirs").delete()
    fill(place, a=b"1", b=b"1")
    (place / "top/theirs").write(b"1")
    fill(place, a=b"2")
    assert content(place) == {"top/a": b"2", "top/theirs": b"1"}
    with pytest.raises(UserError, match="theirs was not written"):
        fill(place, theirs=b"2")
    with pytest.raises(UserError, match="holds the results of a test"):
        fill(place, owner="another", a=b"3")
    (place / "top/a").write(b"edited")
    with pytest.raises(UserError, match="a was changed"):
        fill(place, a=b"3")


def test_a_failure_while_writing_leaves_the_old_result_and_nothing_else(place):
    fill(place, first=b"old", a=b"old")
    with pytest.raises(KeyboardInterrupt):
        fill(place, first=b"new", a=b"new", fails=True)

    assert content(place) == {"first": b"old", "top/a": b"old"}


@pytest.mark.parametrize("last_step", range(5))
def test_a_failure_while_replacing_mixes_nothing_and_the_next_try_ends_it(last_step, tmp_path, monkeypatch):
    def failing(real):
        def step(file, *arguments):
            if file.name in ("first", "a", "b", "c") and next(steps) >= last_step:
                raise KeyboardInterrupt
            real(file, *arguments)

        return step

    fill(folder := locate(tmp_path / "out"), first=b"old", a=b"old", b=b"old")
    with monkeypatch.context() as patch:
        steps = iter(range(9))
        for name in ("delete", "move_to"):
            patch.setattr(LocalLocation, name, failing(getattr(LocalLocation, name)))
        with pytest.raises(KeyboardInterrupt):
            fill(folder, first=b"new", a=b"new", c=b"new")

    assert set(content(folder).values()) == {content(folder)["first"]}
    fill(folder, first=b"new", a=b"new", c=b"new")
    assert content(folder) == dict.fromkeys(["first", "top/a", "top/c"], b"new")


def test_a_place_that_cannot_be_written_is_refused_at_once(tmp_path):
    (tmp_path / "file").touch()
    (tmp_path / "loop").symlink_to("loop")
    for address in (tmp_path / "file/out", tmp_path / "loop/out", "/proc/out"):
        with pytest.raises(UserError, match="Cannot write in"):
            OutputFolder(locate(address), [], "a test")
    OutputFolder(locate(tmp_path / "new/out"), [], "a test")
    assert sorted(os.listdir(tmp_path)) == ["file", "loop"]


def test_a_killed_writers_file_is_cleared_and_a_living_ones_is_not(tmp_path):
    code = "import sys, pathlib; from data_prep.storage.partial import unfinished\n"
    code += "with unfinished(pathlib.Path('.')), unfinished(pathlib.Path('.'), True): print(flush=True); input()"
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as writer:
        writer.stdout.readline()
        locate(tmp_path / "a").write(b"")
        assert len(os.listdir(tmp_path)) == 3
        writer.kill()
    partial.clear_abandoned.cache_clear()
    locate(tmp_path / "a").write(b"")

    assert os.listdir(tmp_path) == ["a"]
