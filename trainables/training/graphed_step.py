"""The optimisation step as a CUDA graph, which is used only if it agrees with the eager step."""

from collections.abc import Sequence
from functools import cache

import torch
from torch import Tensor

from trainables.errors import GraphCaptureError
from trainables.training.step import TrainingStep

_WARMUP_STEPS = 3
"""Eager steps before the capture, in which cuDNN selects kernels and the optimizer allocates."""
_TOLERANCE = 0.05
"""The largest relative difference between the two updates. Some kernels are not deterministic."""


class GraphedStep(TrainingStep):
    """At batch size 32, launching a step's kernels takes longer than running them."""

    capturable = True
    _warmup_count = 0
    _graph: torch.cuda.CUDAGraph | None = None
    _static_inputs: list[Tensor]

    @property
    def uses_graph(self) -> bool:
        return self._graph is not None

    def __call__(self, learning_rate: float, batch: Tensor, draws: Tensor, targets: Tensor) -> None:
        inputs = (batch, draws, targets)
        self._set_learning_rate(learning_rate)
        is_full_batch = len(batch) == self._recipe.batch_size
        if is_full_batch and self._graph:
            self._replay_graph(self._graph, inputs)
        elif not is_full_batch or self._warmup_count > _WARMUP_STEPS:
            self._run_step(*inputs)
        else:
            self._warmup_count += 1
            if self._warmup_count <= _WARMUP_STEPS:
                self._warm_up(inputs)
            else:
                self._graph = self._capture_and_verify(learning_rate, inputs)

    def _warm_up(self, inputs: Sequence[Tensor]) -> None:
        """Capture requires a warm-up on a stream other than the default one."""
        side_stream = _get_side_stream()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            self._run_step(*inputs)
        torch.cuda.current_stream().wait_stream(side_stream)

    def _replay_graph(self, graph: torch.cuda.CUDAGraph, inputs: Sequence[Tensor]) -> None:
        for static_input, value in zip(self._static_inputs, inputs, strict=True):
            static_input.copy_(value)
        graph.replay()

    def _capture_graph(self, rate: float, inputs: Sequence[Tensor]) -> torch.cuda.CUDAGraph:
        """Capture on zeros, so that a graph that ignores any of its inputs fails verification."""
        graph = torch.cuda.CUDAGraph()
        self._static_inputs = [torch.zeros_like(value) for value in inputs]
        self._set_learning_rate(0)
        self.optimizer.zero_grad()
        try:
            # Thread-local, because the reader thread pins memory during the capture.
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                self._run_step(*self._static_inputs)
        except RuntimeError as error:
            raise GraphCaptureError(str(error)) from error
        self._set_learning_rate(rate)
        return graph

    def _capture_and_verify(
        self, rate: float, inputs: Sequence[Tensor]
    ) -> torch.cuda.CUDAGraph | None:
        """Take one step both ways from the same state. Return the graph if the updates agree."""
        graph = self._capture_graph(rate, inputs)
        module, optimizer = self._learner.module, self.optimizer
        # Compared separately, since running statistics move far more than weights do.
        outputs: list[list[Tensor]] = [
            [parameter.detach() for parameter in self.parameters],
            [buffer for buffer in module.buffers() if buffer.is_floating_point()],
            [self.totals[:1]],
        ]
        state = [*outputs[0], *module.buffers(), self.totals]
        state += [value for values in optimizer.state.values() for value in values.values()]
        initial_state = [value.clone() for value in state]
        random_state, scaler_state = torch.cuda.get_rng_state(), self.scaler.state_dict()

        def restore_state() -> None:
            for value, initial_value in zip(state, initial_state, strict=True):
                value.copy_(initial_value)
            torch.cuda.set_rng_state(random_state)
            self.scaler.load_state_dict(scaler_state)

        self._replay_graph(graph, inputs)
        replayed = [[value.clone() for value in group] for group in outputs]
        restore_state()
        update_norms = [*map(_compute_distance, replayed, outputs)]
        self._run_step(*inputs)  # last, so that training continues from the eager step either way
        errors = [*map(_compute_distance, replayed, outputs)]
        pairs = zip(errors, update_norms, strict=True)
        return graph if all(error <= _TOLERANCE * norm for error, norm in pairs) else None


def _compute_distance(first: Sequence[Tensor], second: Sequence[Tensor]) -> float:
    """The Euclidean distance between two lists of tensors, each taken as one vector."""
    distances = [torch.dist(a.float(), b.float()) for a, b in zip(first, second, strict=True)]
    return float(torch.stack(distances).norm()) if distances else 0.0


@cache
def _get_side_stream() -> torch.cuda.Stream:
    """One for the process: each stream keeps its own cuBLAS workspace and its own cached memory."""
    return torch.cuda.Stream()
