"""Placement of cells on logical GPUs, which exist only as Ray resources."""

from collections import Counter

import pytest

import sweeps
from benchmarks import placement
from sweeps.planning import machines
from sweeps.planning.demand import GB
from trainables.devices.gpus import GpuDevice
from trainables.specs.events import Ended, Retrying, Started

pytestmark = pytest.mark.ray


class PlacementRecorder(sweeps.View):
    def __init__(self):
        self.running, self.max_concurrency, self.retries = {}, Counter(), []

    def on_event(self, event):
        if isinstance(event, Started):
            self.running[event.cell] = event.location.rpartition("/")[2]
            self.max_concurrency |= Counter(self.running.values())
        elif isinstance(event, Ended | Retrying):
            del self.running[event.cell]
        if isinstance(event, Retrying):
            self.retries.append(event.error)


def mock_logical_gpus(monkeypatch, *gpus):
    monkeypatch.setattr(
        machines, "detect_local_machine", lambda: machines.Machine("a", 4, 16 * GB, gpus)
    )
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "90,91")  # no real GPU has these indices


def test_grid_uses_both_gpus_and_retries_out_of_memory_with_a_larger_fraction(
    monkeypatch, synthetic_source, networks_file, tmp_path
):
    mock_logical_gpus(monkeypatch, *[GpuDevice("logical", 16 * GB)] * 2)
    monkeypatch.setenv("MARKER_DIRECTORY", str(tmp_path))
    models = [
        {"spec": f"{networks_file}:build_with_barrier", "epochs": [2, 3, 4, 5]},
        f"{networks_file}:build_out_of_memory",
    ]
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=models, recipe={"image_size": 32, "epochs": 1}
    )
    recorder = PlacementRecorder()
    outcome = sweeps.grid(
        sweep, tmp_path / "run", sweeps.Compute(gpus=2, cells_per_gpu=2), recorder
    )
    assert not outcome.failed
    assert recorder.max_concurrency == {"90": 2, "91": 2}
    assert [row["sharing"] for row in outcome.results[:4]] == [2] * 4
    assert recorder.retries == ["OutOfMemoryError: CUDA out of memory."]


def test_placement_on_two_gpus_nearly_halves_the_time():
    assert (
        placement.simulate_speedup(placement.build_default_grid(seeds=1), gpus=2, cores=2) >= 1.85
    )


def test_executor_times_an_exclusive_gpu_in_another_process(
    monkeypatch, synthetic_source, networks_file, tmp_path
):
    def fail_if_called(*_):
        raise AssertionError("this process would hold the GPU")

    mock_logical_gpus(monkeypatch, GpuDevice("logical", 16 * GB, exclusive=True))
    monkeypatch.setattr("trainables.models.Network.prepare_for_inference", fail_if_called)
    monkeypatch.setattr("sweeps.session.session.store_activation_maps", lambda *_: None)  # on a CPU
    recipe = {"image_size": 32, "epochs": 1}
    sweep = sweeps.load_sweep(
        datasets=[synthetic_source], models=[f"{networks_file}:tiny"], recipe=recipe
    )
    assert sweeps.grid(sweep, tmp_path, view=sweeps.View()).results[0]["latency_ms"]
