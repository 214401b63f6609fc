"""MLflow servers that cannot take a run, and rebuilding a store that was lost."""

import contextlib
import http.client
import http.server
import json
import shutil
import sqlite3
import threading

import pytest
import torch

from benchmarks.services import mlflow_server
from data_prep.errors import Stopped, UserError
from data_prep.storage import locate
from orchestrator.commands.train import train
from orchestrator.compute.cluster import free_port
from orchestrator.tracking import address, errors
from orchestrator.tracking.address import without_secrets
from orchestrator.tracking.store import open_for_runs
from orchestrator.workspace import Workspace
from tests.helpers import SMALL, Recorder, run_wslab, stop_after, tracked_runs
from wsl_models.runtime.devices import precision_on

PASSWORD = "a-long-password"


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """A real server with accounts."""
    folder = tmp_path_factory.mktemp("mlflow")
    settings = f"default_permission = READ\ndatabase_uri = sqlite:///{folder}/users\n"
    (folder / "auth.ini").write_text(f"[mlflow]\n{settings}admin_username = admin\nadmin_password = {PASSWORD}\n")
    variables = {"MLFLOW_AUTH_CONFIG_PATH": str(folder / "auth.ini"), "MLFLOW_FLASK_SERVER_SECRET_KEY": PASSWORD}
    with mlflow_server(folder, "--app-name=basic-auth", environment=variables) as (address, wait):
        wait()
        yield address


@pytest.fixture
def start(cli, tiny_dataset, small):
    return lambda: cli("train", "trilite", "--data", tiny_dataset.location, "--name", "a", *small, "steps=2")


@pytest.mark.slow
def test_a_second_user_is_told_to_take_an_experiment(guarded, start, tmp_path, monkeypatch):
    from mlflow.server.auth.client import AuthServiceClient

    for name, value in {"URI": guarded, "USERNAME": "admin", "PASSWORD": PASSWORD}.items():
        monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", value)
    tracked_runs()
    AuthServiceClient(guarded).create_user("second", PASSWORD)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "second")
    status, _, error = start()

    assert (status, error.count("\n"), "Set MLFLOW_EXPERIMENT_NAME" in error) == (2, 1, True)
    assert not list(tmp_path.glob("workspace/runs/*/*.json"))
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "mine")
    client, experiment = open_for_runs(Workspace.at())
    assert client.create_run(experiment).info.status == "RUNNING"


@pytest.mark.slow
def test_a_server_with_no_logged_models_is_refused_before_any_work(guarded, start, tmp_path, monkeypatch):
    class Mlflow2(http.server.BaseHTTPRequestHandler):
        def answer(self):
            if "logged-models" in self.path:
                return self.send_error(404)
            upstream = http.client.HTTPConnection(guarded.removeprefix("http://"))
            upstream.request(
                self.command, self.path, self.rfile.read(int(self.headers["Content-Length"] or 0)), self.headers
            )
            self.send_response((response := upstream.getresponse()).status)
            self.end_headers()
            self.wfile.write(response.read())

        do_GET = do_POST = answer

        def log_message(self, *_): ...

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Mlflow2) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://admin:{PASSWORD}@127.0.0.1:{server.server_port}")
        status, _, error = start()
        server.shutdown()

    assert (status, "MLflow 3. Upgrade the server" in error, PASSWORD in error) == (2, True, False)
    assert not list(tmp_path.glob("workspace/**/*.tokens"))


@pytest.mark.parametrize(
    ("uri", "server", "store"),
    [
        ("databricks", True, None),
        ("databricks://profile", True, None),
        ("arn:aws:sagemaker:us-west-2:1:mlflow-tracking-server/a", True, None),
        ("https://host", True, None),
        ("postgresql://host/db", False, None),
        ("sqlite:////data/a.db", False, "/data/a.db"),
        ("file:/data/runs", False, "/data/runs"),
        ("/data/databricks", False, "/data/databricks"),
    ],
)
def test_which_addresses_are_servers(uri, server, store):
    assert (address.is_server(uri), address.local_store(uri)) == (server, store and locate(store))


def contents():
    client, found = tracked_runs()
    names = {one.info.run_id: one.info.run_name for one in found}

    def of(one):
        tags = {
            k: names.get(v, v)
            for k, v in one.data.tags.items()
            if (k, one.info.run_name) != ("mlflow.note.content", "s")
        }
        history = {
            k: sorted((p.step, p.value) for p in client.get_metric_history(one.info.run_id, k))
            for k in one.data.metrics
        }
        files = sorted(file.path for file in client.list_artifacts(one.info.run_id))
        models = client.search_logged_models([one.info.experiment_id], f"source_run_id = '{one.info.run_id}'")
        return (
            one.info.status,
            one.info.start_time,
            one.info.end_time,
            one.data.params,
            tags,
            history,
            files,
            len(models),
        )

    return {one.info.run_name: of(one) for one in found}


@pytest.mark.slow
def test_a_lost_store_is_rebuilt_from_the_bucket(s3, tiny_dataset, tiny_backbone, small, start, cli, monkeypatch):
    def stop(*_):
        raise Stopped

    monkeypatch.setenv("WSLAB_WORKSPACE", str(s3))
    start()
    with pytest.raises(Stopped):
        train(
            "trilite",
            str(tiny_dataset.location),
            "b",
            SMALL | {"backbone": tiny_backbone},
            Workspace.at(),
            stop_after(18),
        )
    run_wslab("sweep", "trilite", "--data", tiny_dataset.location, "--name", "s", *small, "steps=2", "alpha=1,2")
    client, found = tracked_runs()
    client.set_tag(next(one.info.run_id for one in found if one.info.run_name == "a"), "mlflow.note.content", "Mine")
    assert json.loads(cli("sync", "--json")[1]) == {"workspace": str(s3), "logged": 0, "present": 5}
    before = contents()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Workspace.at().tracking}/new.db")
    shutil.rmtree(Workspace.at().tracking)
    with monkeypatch.context() as patch:
        patch.setattr("orchestrator.mlflow_model.log_model", stop)
        assert cli("sync")[0] == 130
    assert json.loads(cli("sync", "--json")[1])["logged"] == 5
    assert {name: kept[0] for name, kept in before.items()} == dict.fromkeys(
        ["a", "s", "alpha=1", "alpha=2"], "FINISHED"
    ) | {"b": "KILLED"}
    assert contents() == before
    assert json.loads(cli("sync", "--json")[1])["logged"] == 0


def test_addresses_are_shown_without_secrets():
    assert without_secrets("at postgresql://me:p@ss@db/x?password=p now") == "at postgresql://db/x now"


def test_only_a_server_that_is_away_is_tried_again_whatever_a_refusal_says(monkeypatch):
    from mlflow import MlflowClient
    from mlflow.exceptions import MlflowException

    def refused():
        raise MlflowException.invalid_parameter_value("The tag 'connect timed out' is too long")

    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    for call, notes in ((refused, 0), (MlflowClient(f"http://127.0.0.1:{free_port()}").search_experiments, 1)):
        with pytest.raises(UserError, match="Nothing is lost"):
            errors.retry(call, recorder := Recorder(), seconds=0.5)
        assert len(recorder.notes) == notes


def test_scoring_later_logs_no_step_twice_and_says_what_was_used(cli, tiny_dataset, small):
    command = "train", "trilite", "--data", tiny_dataset.location, "--name", "a", *small[:2], small[-1], "steps=3"
    assert [cli(*command, "batch_size=99", *more)[0] for more in (["--no-score"], [])] == [0, 0]
    client, (tracked,) = tracked_runs()

    assert sorted(point.step for point in client.get_metric_history(tracked.info.run_id, "loss")) == [1, 2, 3]
    assert (tracked.data.params["batch_size"], tracked.data.tags["wslab.used.batch_size"]) == ("99", "23")
    assert tracked.data.tags["wslab.used.precision"] == precision_on(torch.device("cpu"), quantize=True)


def test_a_moved_workspace_takes_its_artifacts_along(cli, start, tiny_dataset, small, tmp_path, monkeypatch):
    start()
    monkeypatch.setenv("WSLAB_WORKSPACE", str((tmp_path / "workspace").rename(tmp_path / "moved")))
    assert cli("train", "trilite", "--data", tiny_dataset.location, "--name", "b", *small, "steps=2")[0] == 0
    client, runs = tracked_runs()

    assert not (tmp_path / "workspace").exists()
    assert [bool(client.list_artifacts(run.info.run_id)) for run in runs] == [True, True]


@pytest.mark.parametrize("fault", ["cut", "half made"])
def test_a_broken_database_is_set_aside(fault, cli, start, tmp_path, monkeypatch):
    start()
    monkeypatch.setenv(
        "WSLAB_WORKSPACE", str((tmp_path / "workspace").rename(tmp_path / "again"))
    )  # MLflow has it open.
    file = tmp_path / "again/mlflow/mlflow.db"
    if fault == "cut":
        file.write_bytes(file.read_bytes()[:50_000])
    else:
        with contextlib.closing(sqlite3.connect(file)) as database:
            database.execute("DROP TABLE alembic_version")

    assert start()[0] == 0
    assert ([run.info.status for run in tracked_runs()[1]], len([*file.parent.glob("damaged-*.db")])) == (
        ["FINISHED"],
        1,
    )


def test_ctrl_c_while_the_database_is_made_leaves_none(start, tmp_path, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr("alembic.runtime.migration.HeadMaintainer.update_to_step", interrupted)
        assert start()[0] == 130

    assert not list(tmp_path.glob("workspace/mlflow/**/*.db"))
    assert start()[0] == 0
