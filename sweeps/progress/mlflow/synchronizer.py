"""Write the difference between a snapshot and the tracker's state. Repeating it writes nothing."""

# mypy: disallow-untyped-calls=False

import hashlib
import json
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, Run, RunTag

from analysis.report.manifest import ReportManifest
from analysis.store.directory import Directory
from sweeps.progress.mlflow.snapshot import RunSnapshot

_DEFAULT_EXPERIMENT = "bdsweep"
_ID_TAG, _CELL_TAG = "bdsweep.id", "bdsweep.cell"
_CURVES_TAG, _REPORT_TAG = "bdsweep.curves_digest", "bdsweep.report_digest"
_MAX_TAG_LENGTH = 5000


@dataclass
class _TrackedRun:
    """The cached state of an MLflow run."""

    id: str
    status: str
    params: dict[str, str]
    tags: dict[str, str]
    latest_metrics: dict[str, float]
    curves: dict[str, dict[int, float]] = field(default_factory=dict)
    """Values by metric and epoch. A metric is read when it is first needed."""

    @classmethod
    def from_run(cls, run: Run) -> "_TrackedRun":
        return cls(
            run.info.run_id, run.info.status, run.data.params, run.data.tags, run.data.metrics
        )


class RunSynchronizer:
    def __init__(self, client: MlflowClient, run_id: str, parent_name: str) -> None:
        self._client, self._run_id, self._parent_name = client, run_id, parent_name
        name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_EXPERIMENT
        experiment = client.get_experiment_by_name(name)
        self._experiment_id = (
            experiment.experiment_id if experiment else client.create_experiment(name)
        )
        self._runs = {run.tags.get(_CELL_TAG): run for run in self._search_runs()}

    def write_snapshot(self, snapshot: RunSnapshot) -> None:
        tags = {"mlflow.runName": snapshot.name, **snapshot.tags}
        if snapshot.cell:
            tags["mlflow.parentRunId"] = self._get_or_create_run(None, self._parent_name).id
        run = self._get_or_create_run(snapshot.cell, snapshot.name)
        curves_digest = hashlib.sha256(json.dumps(sorted(snapshot.curves)).encode()).hexdigest()
        if snapshot.curves and run.tags.get(_CURVES_TAG) != curves_digest:
            run = self._write_curves(run, snapshot)
            tags[_CURVES_TAG] = curves_digest
        if snapshot.report:
            tags[_REPORT_TAG] = self._write_report(run, Directory(snapshot.report))
        self._write_values(run, snapshot, tags)
        if run.status != snapshot.status:
            if snapshot.status == "RUNNING":
                self._client.update_run(run.id, snapshot.status)
            else:
                self._client.set_terminated(run.id, snapshot.status)
            run.status = snapshot.status

    def _search_runs(self) -> list[_TrackedRun]:
        runs: list[_TrackedRun] = []
        token = None
        while True:
            page = self._client.search_runs(
                [self._experiment_id], f"tags.`{_ID_TAG}` = '{self._run_id}'", page_token=token
            )
            runs += map(_TrackedRun.from_run, page)
            if not (token := page.token):
                return runs

    def _get_or_create_run(self, cell: str | None, name: str) -> _TrackedRun:
        if cell not in self._runs:
            tags = {_ID_TAG: self._run_id} | ({_CELL_TAG: cell} if cell else {})
            run = self._client.create_run(self._experiment_id, tags=tags, run_name=name)
            self._runs[cell] = _TrackedRun.from_run(run)
        return self._runs[cell]

    def _write_curves(self, run: _TrackedRun, snapshot: RunSnapshot) -> _TrackedRun:
        """Log the missing points, and return the run that has them.

        MLflow cannot overwrite a point. If a repeated epoch gave another value, as on a GPU, the
        run is replaced.
        """
        for name in {name for name, _, _ in snapshot.curves} - run.curves.keys():
            is_logged = name in run.latest_metrics
            history = self._client.get_metric_history(run.id, name) if is_logged else []
            run.curves[name] = {point.step: point.value for point in history}
        if not all(
            math.isclose(run.curves[name].get(epoch, value), value, rel_tol=1e-6)
            for name, epoch, value in snapshot.curves
        ):
            self._client.delete_run(self._runs.pop(snapshot.cell).id)
            new_run = self._get_or_create_run(snapshot.cell, snapshot.name)
            return self._write_curves(new_run, snapshot)
        points = [
            Metric(name, value, _get_timestamp_ms(), epoch)
            for name, epoch, value in snapshot.curves
            if epoch not in run.curves[name]
        ]
        self._client.log_batch(run.id, metrics=points)
        for point in points:
            run.curves[point.key][point.step] = point.value
        return run

    def _write_values(self, run: _TrackedRun, snapshot: RunSnapshot, tags: dict[str, str]) -> None:
        """Log the changed scores and tags, and the new parameters, which are immutable."""
        scores = {k: v for k, v in snapshot.scores.items() if run.latest_metrics.get(k) != v}
        params = {k: v for k, v in snapshot.params.items() if k not in run.params}
        tags = {key: value[:_MAX_TAG_LENGTH] for key, value in tags.items()}
        tags = {key: value for key, value in tags.items() if run.tags.get(key, "") != value}
        self._client.log_batch(
            run.id,
            metrics=[Metric(key, value, _get_timestamp_ms(), 0) for key, value in scores.items()],
            params=[Param(key, value) for key, value in params.items()],
            tags=[RunTag(key, value) for key, value in tags.items()],
        )
        run.latest_metrics |= scores
        run.params |= params
        run.tags |= tags

    def _write_report(self, run: _TrackedRun, report: Directory) -> str:
        """Upload the report's own files, if it is complete and has changed. Return its digest."""
        manifest, logged_digest = ReportManifest.read_from(report), run.tags.get(_REPORT_TAG, "")
        if manifest.digest is None or manifest.digest == logged_digest:
            return logged_digest
        with TemporaryDirectory() as directory:
            for name in manifest.files:
                (path := Path(directory, name)).parent.mkdir(exist_ok=True)
                report.download(name, path)
            self._client.log_artifacts(run.id, directory, "report")
        return manifest.digest


def _get_timestamp_ms() -> int:
    return time.time_ns() // 10**6
