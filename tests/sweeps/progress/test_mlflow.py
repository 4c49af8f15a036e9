"""`--mlflow`, against a real SQLite store and against loopback servers that misbehave."""

import base64
import json
import os
import shutil
import socket
import threading
import time
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import quote

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # before MLflow is imported

from mlflow import MlflowClient

import sweeps
from analysis import write_report
from sweeps.progress.mlflow import uploader
from sweeps.progress.mlflow.credentials import redact_credentials, split_http_credentials
from sweeps.progress.mlflow.snapshot import RunSnapshot
from sweeps.progress.mlflow.synchronizer import RunSynchronizer
from tests.sweeps.helpers import RecordingView, read_table_rows, run_cli, wait_until
from tests.sweeps.synthetic_data import NETWORKS_FILE, build_sweep
from trainables.specs.events import Epoch

pytestmark = pytest.mark.slow

USERNAME, PASSWORD = "tracker-user", "s3cr3t/Pa55@w0rd"
CREDENTIALS = f"{USERNAME}:{quote(PASSWORD, safe='')}"


@pytest.fixture(autouse=True)
def isolated_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name in [name for name in os.environ if name.startswith("MLFLOW_TRACKING_")]:
        monkeypatch.delenv(name)
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME", raising=False)
    monkeypatch.setattr(uploader, "CLOSE_TIMEOUT_SECONDS", 200)  # for a busy machine


@pytest.fixture(scope="module")
def empty_database(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(directory := tmp_path_factory.mktemp("mlflow"))
        MlflowClient(f"sqlite:///{directory}/mlflow.db").search_experiments()
    return directory / "mlflow.db"


@pytest.fixture
def client(empty_database, tmp_path):
    return MlflowClient(f"sqlite:///{shutil.copy(empty_database, tmp_path)}")


def get_runs(client):
    """Return the active runs by cell id, which must be unique. The parent's key is None."""
    runs = client.search_runs([client.get_experiment_by_name("bdsweep").experiment_id])
    by_cell = {run.data.tags.get("bdsweep.cell"): run for run in runs}
    assert len(by_cell) == len(runs)
    return by_cell


def get_history(client, run, name):
    return sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, name))


def assert_tracker_matches_run(client, run_directory):
    runs, results = get_runs(client), read_table_rows(run_directory, "results")
    epochs = read_table_rows(run_directory, "epochs")
    assert runs.pop(None).info.status == "FINISHED"
    assert runs.keys() == {row["cell"] for row in results}
    for row in results:
        run = runs[row["cell"]]
        assert run.info.status == {"done": "FINISHED", "failed": "FAILED"}[row["status"]]
        assert run.data.tags.get("bdsweep.error") == row["error"]
        assert run.data.params["seed"] == str(row["seed"])
        assert (
            float(run.data.params["learning_rate"]) == json.loads(row["settings"])["learning_rate"]
        )
        for name in ("val_accuracy", "val_macro_f1", "test_accuracy", "parameters"):
            expected = [] if row[name] is None else [(0, row[name])]
            assert get_history(client, run, name) == expected
        for name in ("train_loss", "val_accuracy"):
            expected = [(e["epoch"], e[name]) for e in epochs if e["cell"] == row["cell"]]
            assert get_history(client, run, f"curve/{name}") == sorted(expected)


class InterruptingView(RecordingView):
    """Interrupts the second epoch, once the tracker has the first."""

    def __init__(self, client):
        super().__init__()
        self.client = client

    def has_logged_epoch(self, cell):
        run = self.client.get_experiment_by_name("bdsweep") and get_runs(self.client).get(cell)
        return run and "curve/train_loss" in run.data.metrics

    def on_event(self, event):
        if isinstance(event, Epoch) and event.scores.epoch == 2:
            wait_until(lambda: self.has_logged_epoch(event.cell))
            raise KeyboardInterrupt


@pytest.mark.usefixtures("without_ray")
def test_interrupted_resumed_and_moved_run_is_logged_once(
    synthetic_source, client, tmp_path, monkeypatch
):
    monkeypatch.setattr(uploader, "SHORT_CLOSE_TIMEOUT_SECONDS", 200)
    compute, view = sweeps.Compute(mlflow=client.tracking_uri), RecordingView()
    sweeps.grid(build_sweep(synthetic_source, rates=[0.01]), "run", view=view)
    sweep = build_sweep(synthetic_source, seeds=2)
    with pytest.raises(KeyboardInterrupt):
        sweeps.grid(sweep, "run", compute, InterruptingView(client))
    interrupted_runs = get_runs(client)
    statuses = sorted(run.info.status for run in interrupted_runs.values())
    assert statuses == ["FINISHED", "KILLED", "KILLED"]

    monkeypatch.setattr("sweeps.session.session.write_report", write_report)
    outcome = sweeps.grid(sweep, "run", compute, view)
    assert_tracker_matches_run(client, "run")
    runs = get_runs(client)
    assert all(runs[cell].info.run_id == run.info.run_id for cell, run in interrupted_runs.items())
    parent_id = runs.pop(None).info.run_id
    assert {run.data.tags["mlflow.parentRunId"] for run in runs.values()} == {parent_id}
    winners = [cell for cell, run in runs.items() if run.data.tags["bdsweep.winner"] == "true"]
    assert winners == [row["cell"] for row in outcome.winners.values()]
    report = Path(client.download_artifacts(parent_id, "report", str(tmp_path)))
    assert (report / "index.html").read_bytes() == Path(outcome.report).read_bytes()
    assert len([*report.glob("*/*")]) == len([*Path("run/report").glob("*/*")]) > 5

    Path("run").rename("moved")
    sweeps.grid(sweep, "moved", compute, view)
    assert_tracker_matches_run(client, "moved")
    assert get_runs(client)[None].info.run_id == parent_id
    assert not [note for note in view.notes if "MLflow" in note]


@pytest.mark.usefixtures("without_ray")
def test_tuning_trials_and_a_refit_join_the_same_parent_run(synthetic_source, client, monkeypatch):
    monkeypatch.setattr("sweeps.commands.refit.write_report", lambda _: "no report")
    compute, view = sweeps.Compute(mlflow=client.tracking_uri), RecordingView()
    sweeps.tune(build_sweep(synthetic_source, seeds=1, search={"trials": 3}), "run", compute, view)
    refit = sweeps.refit("run", compute=compute, view=view)
    runs = get_runs(client)
    rows = [*read_table_rows("run", "trials"), *read_table_rows("run", "results")]
    assert runs.keys() == {None, refit.cell, *(row["cell"] for row in rows)}
    assert "RUNNING" not in {run.info.status for run in runs.values()}
    assert len(get_history(client, runs[refit.cell], "curve/train_loss")) == refit.epochs
    assert "val_accuracy" not in runs[refit.cell].data.metrics


def test_synchronizer_replaces_a_run_only_if_a_repeated_epoch_differs(client):
    def write_losses(*losses):
        curves = [("curve/loss", epoch, loss) for epoch, loss in enumerate(losses, 1)]
        snapshot = RunSnapshot("name", cell="a", curves=curves, params={"seed": "0"})
        RunSynchronizer(client, "id", "parent").write_snapshot(snapshot)
        run = get_runs(client)["a"]
        assert run.data.params == {"seed": "0"}
        return run.info.run_id, [loss for _, loss in get_history(client, run, "curve/loss")]

    run_id, _ = write_losses(0.9, 0.8)
    assert write_losses(0.9) == (run_id, [0.9, 0.8])
    assert write_losses(0.9, 0.8, 0.7) == (run_id, [0.9, 0.8, 0.7])
    new_id, losses = write_losses(0.9, 0.5)
    assert (new_id != run_id, losses) == (True, [0.9, 0.5])


def test_uploader_catches_up_when_the_store_becomes_available(
    empty_database, tmp_path, monkeypatch
):
    monkeypatch.setattr(uploader, "RETRY_SECONDS", 0.1)
    (blocker := tmp_path / "store").touch()  # a file where the store's directory belongs
    uri, parent = f"sqlite:///{blocker}/mlflow.db", RunSnapshot("parent")
    snapshot_uploader = uploader.SnapshotUploader(uri, "id", parent)
    snapshot_uploader.submit_snapshot(RunSnapshot("cell", cell="a", scores={"score": 0.5}))
    wait_until(lambda: snapshot_uploader.error)
    (tmp_path / "ready").mkdir()
    shutil.copy(empty_database, tmp_path / "ready")
    blocker.with_name("link").symlink_to(tmp_path / "ready")
    blocker.with_name("link").replace(blocker)
    wait_until(lambda: snapshot_uploader.error is None)
    snapshot_uploader.submit_snapshot(replace(parent, status="FINISHED"))
    assert snapshot_uploader.close(is_interrupted=False) is None
    runs = get_runs(MlflowClient(uri))
    assert (runs[None].info.status, runs["a"].data.metrics) == ("FINISHED", {"score": 0.5})


class FaultyTrackerHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.authorizations.append(self.headers["Authorization"])
        if self.server.fault == "hanging":
            self.server.stopped.wait()
            return
        self.send_response(200 if self.server.fault == "slow" else 401)
        self.end_headers()
        while self.server.fault == "slow" and not self.server.stopped.wait(0.05):
            try:
                self.wfile.write(b" ")  # often enough that no read times out
            except OSError:
                return
        self.wfile.write(f"Access denied to {USERNAME} with {PASSWORD}".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def faulty_tracker():
    with ThreadingHTTPServer(("127.0.0.1", 0), FaultyTrackerHandler) as server:
        server.authorizations, server.stopped = [], threading.Event()
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.stopped.set()
        server.shutdown()


class WaitingView(RecordingView):
    """Delays the first event until `condition` holds."""

    def __init__(self, condition):
        super().__init__()
        self.condition = condition

    def on_event(self, event):
        wait_until(self.condition)
        self.last_event_time = time.monotonic()


def list_worker_processes():
    children = psutil.Process().children()
    return [p for p in children if p.status() != "zombie" and "mlflow" in " ".join(p.cmdline())]


def assert_no_credentials(texts, directory):
    contents = [path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()]
    for content in [*map(str.encode, texts), *contents]:
        assert not any(
            secret.encode() in content for secret in (USERNAME, "s3cr3t", "Pa55", "w0rd")
        )


@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize("fault", ["hanging", "slow", "refusing"])
def test_faulty_tracker_neither_fails_nor_stalls_a_sweep(
    synthetic_source, faulty_tracker, monkeypatch, fault
):
    for name in ("CLOSE_TIMEOUT_SECONDS", "SHORT_CLOSE_TIMEOUT_SECONDS"):
        monkeypatch.setattr(uploader, name, 200 if fault == "refusing" else 0.5)
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "600")
    faulty_tracker.fault = fault
    compute = sweeps.Compute(mlflow=f"http://{CREDENTIALS}@127.0.0.1:{faulty_tracker.server_port}")
    view = WaitingView(lambda: faulty_tracker.authorizations)

    outcome = sweeps.grid(build_sweep(synthetic_source), "run", compute, view)

    assert time.monotonic() - view.last_event_time < 30
    assert [row["status"] for row in outcome.results] == ["done"]
    reason = "Access denied" if fault == "refusing" else "did not finish within 0.5 s"
    assert view.notes[-2].startswith("The MLflow log is incomplete")
    assert reason in view.notes[-2]
    token = base64.b64encode(f"{USERNAME}:{PASSWORD}".encode()).decode()
    assert set(faulty_tracker.authorizations) == {f"Basic {token}"}
    assert_no_credentials([*view.notes, repr(compute)], "run")
    wait_until(lambda: not list_worker_processes(), timeout=30)


@pytest.mark.ray
def test_cli_with_a_tracker_that_is_down_succeeds_and_contacts_no_other_host(
    synthetic_source, tmp_path
):
    """The variables under which MLflow disables its own telemetry are removed."""
    guard_directory = str(Path(NETWORKS_FILE).parents[1] / "guard")
    telemetry_switches = ("PYTEST_CURRENT_TEST", "CI", "GITHUB_ACTIONS", "DO_NOT_TRACK")
    environment = {k: v for k, v in os.environ.items() if k not in telemetry_switches} | {
        "PYTHONPATH": os.pathsep.join([guard_directory, os.environ.get("PYTHONPATH", "")]),
        "GUARD_LOG": str(tmp_path / "guard.log"),
        "MLFLOW_DISABLE_TELEMETRY": "false",
    }
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        uri = f"http://{CREDENTIALS}@127.0.0.1:{closed_port.getsockname()[1]}"
        arguments = ["--dataset", synthetic_source, "--model", f"{NETWORKS_FILE}:tiny"]
        arguments += ["--image-size", 32, "--epochs", 1, "--threads", 1, "--out", "run"]
        process = run_cli("grid", *arguments, "--mlflow", uri, "--json", env=environment)
    assert process.returncode == 0, process.stderr
    assert [cell["status"] for cell in json.loads(process.stdout)["result"]["cells"]] == ["done"]
    assert "The MLflow log is incomplete: ConnectionRefusedError" in process.stderr
    assert_no_credentials([process.stdout, process.stderr], "run")
    guard_log = (tmp_path / "guard.log").read_text()
    assert "guarding -P -m" in guard_log
    assert "refused" not in guard_log


@settings(max_examples=100, deadline=None, derandomize=True)
@given(st.text("ABCXYZ019!$*+:@/?#&=", min_size=1), st.booleans())
def test_password_is_extracted_and_redacted_whether_escaped_or_not(password, is_escaped):
    written = quote(password, safe="") if is_escaped else password
    uri = f"https://user:{written}@host/path"
    assert split_http_credentials(uri) == (
        "https://host/path",
        {"MLFLOW_TRACKING_USERNAME": "user", "MLFLOW_TRACKING_PASSWORD": password},
    )
    for uri in (f"postgresql://user:{written}@host/db", f"mysql://host/db?password={written}"):
        assert not set(redact_credentials(f"{uri} {password}", uri)) & set("ABCXYZ019")


def test_compute_rejects_a_uri_without_a_scheme_and_a_missing_extra(monkeypatch):
    with pytest.raises(sweeps.SweepError, match="takes a tracking URI") as error:
        sweeps.Compute(mlflow=f"{CREDENTIALS}@localhost:5000")
    assert USERNAME not in str(error.value)
    monkeypatch.setattr("sweeps.config.compute.find_spec", lambda _: None)
    with pytest.raises(sweeps.SweepError, match="pip install mlflow-skinny"):
        sweeps.Compute(mlflow="sqlite:///mlflow.db")
