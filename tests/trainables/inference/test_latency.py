"""Inference timing is interleaved, ignores time spent descheduled, and bounds its memory."""

import time
import weakref

import pytest
import torch
from torch import nn

from trainables.inference import latency
from trainables.inference.latency import TimingFailure, measure_throughput, time_inference
from trainables.models import Network
from trainables.specs.cell import Cell
from trainables.specs.model import ModelDefinition
from trainables.specs.recipe import Recipe


class BusyLayer(nn.Linear):
    """Uses `cpu_seconds` of CPU time in each call, and then sleeps as if it were descheduled."""

    def __init__(self, name, calls, cpu_seconds=0.001, sleep_seconds=0):
        super().__init__(100, 100)
        self.name, self.calls = name, calls
        self.cpu_seconds, self.sleep_seconds = cpu_seconds, sleep_seconds

    def forward(self, images):
        if self.name == "broken":
            raise RuntimeError("no forward pass")
        self.calls.append((self.name, torch.get_num_threads()))
        end = time.thread_time() + self.cpu_seconds
        while time.thread_time() < end:
            pass
        time.sleep(self.sleep_seconds)
        return images


@pytest.fixture
def create_cells(monkeypatch):
    def create(build_layer, names):
        def build(model, *_):
            return Network(build_layer(model.name), nn.Identity())

        monkeypatch.setattr("trainables.models.build_network", build)
        recipe = Recipe(image_size=32, precision="float32")
        return [Cell(ModelDefinition(name, "scratch"), recipe, 0, "", ("a", "b")) for name in names]

    return create


def test_time_inference_excludes_time_spent_descheduled(create_cells):
    calls, seconds = [], {"fast": (0.002, 0.03), "slow": (0.008, 0)}
    cells = create_cells(lambda name: BusyLayer(name, calls, *seconds[name]), seconds)
    fast, slow = time_inference(cells, gpu=False)
    assert 2 <= fast.latency_ms < 5 < 8 <= slow.latency_ms
    assert fast.measurement_id == slow.measurement_id
    names = [name for name, _ in calls]
    assert "fast" in names[names.index("slow") :]
    assert {thread_count for _, thread_count in calls} == {1}
    # Scheduling against a deadline needs wall time. A batch is 32 images.
    assert measure_throughput(cells[0], gpu=False, threads=1) < 32 / 0.03


def test_measure_throughput_counts_intermittent_load(create_cells, monkeypatch):
    monkeypatch.setattr(latency, "time_interleaved", lambda *_: [[9.0, 0.1, 0.5, 0.6]])
    (cell,) = create_cells(lambda name: BusyLayer(name, []), ["network"])
    assert measure_throughput(cell, gpu=False, threads=1) == pytest.approx(32 / 0.4)


def test_time_inference_continues_after_a_network_fails(create_cells):
    cells = create_cells(lambda name: BusyLayer(name, []), ["broken", "working"])
    failure, timing = time_inference(cells, gpu=False)
    assert failure == TimingFailure("RuntimeError('no forward pass')")
    assert timing.latency_ms >= 1


def test_time_inference_starts_another_measurement_at_the_memory_limit(create_cells, monkeypatch):
    resident, resident_counts = weakref.WeakSet(), []

    def build_layer(name):
        resident.add(layer := BusyLayer(name, []))
        resident_counts.append(len(resident))
        return layer

    monkeypatch.setattr(latency, "_MAX_RESIDENT_BYTES", 50_000)  # a layer has 40,400 bytes
    ids = [t.measurement_id for t in time_inference(create_cells(build_layer, "abcd"), gpu=False)]
    assert ids[0] == ids[1] != ids[2] == ids[3]
    assert max(resident_counts) == 2
