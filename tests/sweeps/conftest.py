import os
from pathlib import Path
from types import SimpleNamespace

import pytest

from sweeps.execution.retries import RetryHandler
from tests.sweeps.helpers import run_cli
from trainables.specs.events import Ended, Failed, Started, Stopped


@pytest.fixture(scope="session")
def networks_file():
    return Path(__file__).with_name("networks.py")


@pytest.fixture(scope="session")
def first_grid(synthetic_source, networks_file, tmp_path_factory):
    """One real run, under the network guard, in which one cell fails."""
    from trainables.artifacts import weights
    from trainables.specs.model import resolve_model

    weights.fetch_weights("resnet18", resolve_model("resnet18").weights)
    directory = tmp_path_factory.mktemp("grid")
    arguments = ["grid", "--dataset", synthetic_source, "--out", directory / "run"]
    arguments += ["--image-size", 32, "--epochs", 3]
    for model in ("custom-lite", "resnet18:frozen", f"{networks_file}:tiny"):
        arguments += ["--model", model]
    guard_env = {
        "PYTHONPATH": str(networks_file.parents[1] / "guard"),
        "GUARD_LOG": str(directory / "guard.log"),
        "MARKER_DIRECTORY": str(directory),
    }
    process = run_cli(*arguments, "--model", f"{networks_file}:broken", env=os.environ | guard_env)
    assert process.returncode == 1, process.stderr
    return SimpleNamespace(
        directory=directory,
        run=directory / "run",
        cli_args=arguments,
        process=process,
        guard_env=guard_env,
    )


def generate_events(job):
    """Run `job` in this process. As in a worker, an exception becomes a `Failed` event."""
    from trainables.training.trainers import run_job

    yield Started(job.cell.id, "here")
    try:
        yield from run_job(job)
    except Exception as error:
        from trainables.tune_trainable import classify_error

        yield Failed(job.cell.id, *classify_error(error))


def run_attempt(source, job):
    """Forward the events of one attempt to `source`, except the last, which is returned."""
    events = generate_events(job)
    while not isinstance(event := next(events), Ended):
        source.on_event(event)
        if source.should_stop(job.cell.id):
            return Stopped(job.cell.id)
    return event


def run_jobs_sequentially(executor, source, deadline):
    retry_handler = RetryHandler(source, executor.allocator)
    while jobs := source.get_next_jobs():
        for job in jobs:
            while job:
                job = retry_handler.end_attempt(job, run_attempt(source, job))
                source.on_poll()


@pytest.fixture
def without_ray(monkeypatch):
    """Make commands train sequentially in this process, and skip the report and the timing."""
    from trainables.inference.latency import Timing

    monkeypatch.setattr("sweeps.execution.executor.Executor.run_jobs", run_jobs_sequentially)
    monkeypatch.setattr("sweeps.execution.executor.Executor._start_ray", lambda _: None)

    def time_inference(cells, gpu):
        return [Timing(1, 1, "here", "0" * 8)] * len(cells)

    monkeypatch.setattr("sweeps.execution.executor.time_inference", time_inference)
    monkeypatch.setattr("sweeps.execution.executor.measure_throughput", lambda *_: 1.0)
    monkeypatch.setattr("sweeps.session.session.write_report", lambda _: "no report")
