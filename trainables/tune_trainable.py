"""A cell as a Ray Tune trainable."""

import gc
import re
import sys
import time
from collections.abc import Generator
from contextlib import suppress
from typing import Any

import ray
from ray import tune

from datasets_bd.system.garbage_collection import raise_gc_threshold
from trainables.errors import DamagedFileError
from trainables.specs.cell import WEIGHTS_FILE, Job
from trainables.specs.events import Advanced, Ended, Event, Failed, Fault, Finished, Started
from trainables.specs.result import Result

_FAULT_PATTERNS: dict[Fault, str] = {
    "graph": "^GraphCaptureError",
    "memory": "MemoryError|out of memory|can't allocate memory|ALLOC(ATION)?_FAILED"
    # cuDNN reports these when no kernel's workspace fits in memory.
    "|unable to find an engine|Unable to find a valid cuDNN algorithm",
    "device": "CUDA|CUBLAS|cuDNN",
    "storage": "^SafetensorError.*I/O error",
}
_EVENT_BATCH_SECONDS = 0.05
"""Events within this interval share one result, since each costs Tune a few milliseconds."""
_UNBATCHED_EVENTS = (Started, Advanced, Ended)


class CellTrainable(tune.Trainable):
    """Its config is ``{"job": Job}``, and each step's result is ``{"events": [Event, ...]}``.

    An error ends the trial with a `Failed` event and not an exception, so that Tune reuses the
    actor. After a CUDA error, though, a process can never use its GPU again. The step after that
    event raises, which makes Tune replace the actor. Returning False from `reset_config` does not
    work: Tune then silently drops the next trial.
    """

    _is_gpu_unusable = False

    @classmethod
    def default_resource_request(cls, config: dict[str, Any]) -> tune.PlacementGroupFactory:
        return tune.PlacementGroupFactory([config["job"].allocation.resource_request])

    def setup(self, config: dict[str, Any]) -> None:
        self._job: Job = config["job"]
        self._events = _generate_events(self._job)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._release_tensors()
        self.setup(new_config)
        return True

    def step(self) -> dict[str, Any]:
        if self._is_gpu_unusable:
            raise RuntimeError("This worker's GPU is unusable.")
        # A search can prune a trial after any epoch, so its events are not batched.
        deadline = time.monotonic() + (0 if self._job.cell.is_prunable else _EVENT_BATCH_SECONDS)
        events = [next(self._events)]
        while time.monotonic() < deadline and not isinstance(events[-1], _UNBATCHED_EVENTS):
            events.append(next(self._events))
        if has_ended := isinstance(event := events[-1], Ended):
            self._is_gpu_unusable = isinstance(event, Failed) and event.fault in ("device", "graph")
            self._release_tensors()
        return {"events": events, "done": has_ended and not self._is_gpu_unusable}

    def _release_tensors(self) -> None:
        """Free the cell's tensors. The allocators keep the memory for the next cell."""
        self._events.close()
        gc.collect(1)


def _generate_events(job: Job) -> Generator[Event, None, None]:
    cell_id, node_id = job.cell.id, ray.get_runtime_context().get_node_id()
    loading = "trainables.training.trainers" not in sys.modules or job.inputs is not None
    yield Started(cell_id, f"{node_id}/{','.join(map(str, ray.get_gpu_ids())) or 'cpu'}", loading)
    try:
        with suppress(DamagedFileError):  # an earlier worker may have died just after it finished
            result = Result.read_from(job.directory)
            if job.metadata.keep == "none" or job.directory.exists(WEIGHTS_FILE):
                yield Finished(cell_id, result)
                return
        with raise_gc_threshold():
            from trainables.training.trainers import run_job
        job = job.fetch_inputs()
        if loading:
            yield Advanced(cell_id, "epoch", 0)
        yield from run_job(job)
    except Exception as error:
        failure = Failed(cell_id, *classify_error(error))
    else:
        return
    yield failure  # outside the handler, whose traceback would hold on to the tensors


def classify_error(error: Exception) -> tuple[str, Fault]:
    """Return a one-line description of `error`, and its source."""
    cause = f"{type(error).__name__}: {error}".splitlines()[0]
    default_fault: Fault = "storage" if isinstance(error, OSError) else "cell"
    faults = (fault for fault, pattern in _FAULT_PATTERNS.items() if re.search(pattern, cause))
    return cause, next(faults, default_fault)
