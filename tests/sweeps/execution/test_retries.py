"""Which faults are retried, how often, and with which resources."""

from dataclasses import dataclass

import pytest

import sweeps
from sweeps.config.compute import Compute
from sweeps.execution.retries import MAX_TRANSIENT_RETRIES, RetryHandler
from sweeps.planning.allocation import ResourceAllocator
from sweeps.planning.machines import Machine
from tests.sweeps.helpers import RecordingView
from tests.sweeps.synthetic_data import build_sweep
from trainables.specs.cell import ResourceAllocation
from trainables.specs.events import Failed, Retrying

GB = 2**30


@dataclass(frozen=True)
class FakeJob:
    allocation: ResourceAllocation


@pytest.mark.parametrize(
    ("fault", "expected_gigabytes"),
    [
        ("cell", [1]),
        ("device", [1]),
        ("storage", [1, 1, 1, 1]),
        ("worker", [1, 1, 2, 4]),
        ("memory", [1, 2, 4, 8, 16]),
    ],
)
def test_retry_handler_retries_each_fault_up_to_its_limit(fault, expected_gigabytes):
    allocator = ResourceAllocator([Machine("a", 2, 16 * GB)], Compute(), 1, [])
    handler, failure = RetryHandler(view := RecordingView(), allocator), Failed("a", "error", fault)
    job, gigabytes = FakeJob(ResourceAllocation(gpu=0, cpu=1, memory_bytes=GB)), []
    while job:
        gigabytes.append(job.allocation.memory_bytes // GB)
        job = handler.end_attempt(job, failure)
    assert gigabytes == expected_gigabytes
    assert view.events == [Retrying("a", "error")] * (len(gigabytes) - 1) + [failure]


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
@pytest.mark.parametrize(
    ("fault_count", "status"),
    [(MAX_TRANSIENT_RETRIES, "done"), (MAX_TRANSIENT_RETRIES + 1, "failed")],
)
def test_grid_retries_a_storage_fault(fault_count, status, synthetic_source, tmp_path, monkeypatch):
    from trainables.training import trainers

    errors, write_outputs = [OSError("No space left")] * fault_count, trainers.write_outputs

    def write_or_raise(job, output):
        if errors:
            raise errors.pop()
        return write_outputs(job, output)

    monkeypatch.setattr(trainers, "write_outputs", write_or_raise)
    outcome = sweeps.grid(build_sweep(synthetic_source), tmp_path, view=(view := RecordingView()))
    assert [row["status"] for row in outcome.results] == [status]
    assert len(view.get_events(Retrying)) == MAX_TRANSIENT_RETRIES
