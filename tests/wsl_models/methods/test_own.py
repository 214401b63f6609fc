"""A method in the user's own file, from outside the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import wslab
from tests.helpers import own_method_example, run_wslab, write
from wsl_models.methods import own
from wsl_models.methods.registry import find_recipe, recipe_name


@pytest.fixture(autouse=True)
def _new_process(monkeypatch):
    monkeypatch.setattr(own, "_loaded", {})
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] in ("sparse", "ideas")]:
        del sys.modules[name]


@pytest.mark.slow
def test_the_docs_example_trains_on_two_workers_scores_and_predicts(tiny_dataset, tiny_source, small, tmp_path, cli):
    write(tmp_path, {"my code/sparse.py": own_method_example()})
    train = ("train", "my code/sparse.py:Sparse", "--data", tiny_dataset.location, *small, "steps=3", "sparsity=2")
    trained = json.loads(run_wslab(*train, "workers=2", "--json").stdout)
    first = json.loads(Path(trained["folder"], "curves.json").read_text())[0][1]
    parts = first["loss_foreground"] + 1.5 * first["loss_background"] + first["loss_class"]

    assert len(own_method_example().splitlines()) < 40
    assert first["loss"] == pytest.approx(parts + 2 * first["loss_area"], rel=1e-4)
    assert wslab.evaluate(trained["run"], quiet=True).scores["gt_loc"] == trained["gt_loc"]
    assert wslab.predict(trained["run"], tiny_source / "test", "found", quiet=True).photos == 7

    shutil.rmtree("my code")  # The MLflow model has its own copy.
    (model,) = tmp_path.glob("workspace/mlflow/artifacts/models/*/artifacts")
    load = f"import mlflow, numpy; model = mlflow.pyfunc.load_model({str(model)!r}); "
    load += "print(*model.predict([numpy.ones((9, 9, 3), int)]))"
    elsewhere = os.environ | {"XDG_STATE_HOME": str(tmp_path / "other")}
    assert subprocess.check_output([sys.executable, "-c", load], env=elsewhere, text=True) == "maps classes\n"


def test_a_stored_run_imports_only_what_the_user_names(version_1, tmp_path, monkeypatch, cli):
    write(tmp_path, {"sparse.py": own_method_example() + "open('imported', 'w')"})
    folder = shutil.copytree(Path("workspace/runs", version_1["results"]["trilite"]["run"]), "workspace/runs/theirs")
    for file in (Path(folder, "run.json"), Path(folder, "model/checkpoint.json")):
        file.write_text(file.read_text().replace('"trilite"', '"sparse:Sparse"'))
    sys.path.insert(0, str(tmp_path))

    for arguments in (
        ["eval", "theirs"],
        ["predict", "theirs", "photos", "--out", "o"],
        ["export", "theirs", "--out", "o"],
    ):
        assert "imported only once you name it" in cli(*arguments)[2]
    assert [cli(*arguments)[0] for arguments in (["ls"], ["compare", "theirs"])] == [0, 0]
    assert not Path("imported").exists()
    monkeypatch.setenv("WSLAB_METHODS", "sparse.py:Sparse")
    assert (cli("eval", "theirs")[0], Path("imported").exists()) == (0, True)


def test_a_package_is_named_by_its_path_its_module_or_its_entry_point(tmp_path, monkeypatch):
    metadata = {"ideas-1.dist-info/METADATA": "Name: ideas\nVersion: 1", "ideas/__init__.py": ""}
    metadata["ideas-1.dist-info/entry_points.txt"] = "[wslab.methods]\nthin = ideas.sparse:Sparse"
    write(tmp_path, metadata | {"ideas/sparse.py": own_method_example()})

    assert recipe_name("ideas/sparse.py:Sparse") == recipe_name("ideas.sparse:Sparse") == "ideas.sparse:Sparse"
    assert own.in_use() == ([str(tmp_path / "ideas")], {own.SENT: "ideas.sparse:Sparse"})
    assert (find_recipe("thin").config.sparsity, find_recipe("thin").summary[:13]) == (0.1, "TriLite, with")


def test_a_job_takes_the_copy_that_was_sent_and_does_not_remember_it(tmp_path, monkeypatch):
    write(tmp_path, dict.fromkeys(("sparse.py", "sent/sparse/__init__.py"), own_method_example()))
    identity = find_recipe(recipe_name("sparse.py:Sparse")).config.identity()
    (memory,) = tmp_path.glob(".state/wslab/methods/*.json")
    remembered, variables = memory.read_text(), own.in_use()[1]
    del sys.modules["sparse"], own._loaded["sparse:Sparse"]
    sys.path.insert(0, str(tmp_path / "sent"))
    monkeypatch.setenv(*variables.popitem())

    assert find_recipe(recipe_name("sparse:Sparse")).config.identity() == identity
    assert (own.in_use()[0], memory.read_text()) == ([str(tmp_path / "sent/sparse")], remembered)


def test_changed_code_is_another_run_and_a_comment_is_not(tmp_path):
    def identity(code):
        write(tmp_path, {"sparse.py": code})
        return find_recipe(recipe_name("sparse.py:Sparse")).config.identity()

    code = own_method_example()
    assert identity(code) == identity(code + "# A remark.\n") != identity(code.replace(".mean()", ".sum()"))


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ("absent.py:A", "There is no file"),
        ("absent:A", "needs the module absent"),
        ("sparse.py:Config", "no subclass of wslab's Method"),
        ("random.py:A", "Another module is called random"),
        ("my-file.py:A", "does not name a method"),
    ],
)
def test_what_names_no_method_is_refused(reference, message, tmp_path):
    write(tmp_path, dict.fromkeys(("sparse.py", "random.py", "my-file.py"), own_method_example()))
    with pytest.raises(wslab.UserError, match=message):
        recipe_name(reference)
