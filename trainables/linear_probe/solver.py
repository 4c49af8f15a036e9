"""A linear probe: L2 logistic regression on standardised features, solved to convergence.

The L2 strength with the lowest held-out log loss is selected, on a path from strong to weak.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from datasets_bd.options import UNUSED
from datasets_bd.splitting.stratification import assign_stratified_groups
from trainables.generators import run_to_completion
from trainables.specs.cell import IndexArray
from trainables.tasks import Task

FOLD_COUNT = 5
STRENGTHS = tuple(10 ** (4 - step / 2) for step in range(15))
"""scikit-learn's `alpha`: half of this times the squared weights is added to the summed loss."""

_TOLERANCE = 1e-5
_MAX_ITERATIONS = 1000


@dataclass(frozen=True)
class LinearProbe:
    weight: Tensor
    """[classes, features], with the standardisation folded in, as is `bias`."""
    bias: Tensor
    strength: float
    held_out: Tensor
    """Each held-out image's logits, from the model that did not train on it."""
    loss: float
    """The mean log loss of `held_out`."""


def solve_probe(
    features: Tensor,
    labels: IndexArray,
    task: Task,
    train_mask: NDArray[np.bool_],
    folds: IndexArray,
    class_weights: Tensor | None = None,
) -> Generator[float, None, LinearProbe]:
    """Fit the images in `train_mask`, and yield the completed fraction of the path.

    `folds` has the fold index of each image that selects the strength, and `UNUSED` for the rest.
    Each fold is predicted by a model of all the images outside it. The computation runs on the
    device of `features`, and the result is on the CPU.
    """
    device = features.device
    problem = _RegressionProblem(
        features.float(), task.build_targets(labels).to(device), task, class_weights
    )
    fold = torch.from_numpy(folds).to(device)
    is_held_out = fold != UNUSED
    masks = torch.stack([fold != fold_index for fold_index in range(int(fold.max()) + 1)])
    solution, best = problem.create_zero_solution(len(masks)), None
    for step, strength in enumerate(STRENGTHS):
        solution = problem.minimize_loss(masks, strength, solution)
        logits = problem.compute_logits(solution)[is_held_out, fold[is_held_out]]
        loss = task.compute_loss(logits, problem.targets[is_held_out]).item()
        if best and loss > best[0]:  # the loss has one minimum along the path
            break
        best = loss, strength, logits, solution
        yield step / len(STRENGTHS)
    assert best
    loss, strength, logits, solution = best
    mask = torch.from_numpy(train_mask)[None].to(device)
    final = problem.minimize_loss(mask, strength, solution.mean(1, keepdim=True))
    weight, bias = problem.to_linear_layer(final[:, 0])
    return LinearProbe(weight.cpu(), bias.cpu(), strength, logits.cpu(), loss)


def assign_folds(labels: IndexArray, groups: IndexArray) -> IndexArray:
    """Return stratified folds that split no group, numbered from 0 with none empty."""
    ranks = np.random.RandomState(0).permutation(groups.max() + 1)[groups]
    folds = assign_stratified_groups(
        labels, groups, ranks, [1.0] * FOLD_COUNT, np.full(len(labels), UNUSED)
    )
    return np.unique(folds, return_inverse=True)[1]


def predict_out_of_fold(
    features: Tensor, labels: IndexArray, groups: IndexArray, task: Task
) -> NDArray[np.float32]:
    """Return each image's probabilities, from a probe fitted without its group."""
    train_mask = np.ones(len(labels), bool)
    probe = run_to_completion(
        solve_probe(features, labels, task, train_mask, assign_folds(labels, groups))
    )
    return task.apply_activation(probe.held_out).numpy()


class _RegressionProblem:
    """Several regressions on the same features, solved together, each with its own image mask.

    Features are rotated to their principal axes, which leaves the penalty unchanged. There are no
    more axes than images, and scaling each by its variance makes L-BFGS converge several times
    faster. A solution is [axes + 1, regressions, classes], with the biases last.
    """

    def __init__(self, features: Tensor, targets: Tensor, task: Task, class_weights: Tensor | None):
        self.targets, self._task = targets, task
        self._weights = features.new_ones(len(targets), 1)
        if class_weights is not None:
            self._weights = task.get_sample_weights(targets, class_weights.to(features))
        self._mean, std = features.mean(0), features.std(0, correction=0)
        # Standardising a nearly constant feature would amplify its rounding errors.
        self._std = std.clamp(min=1e-3 * std.mean().item() + 1e-12)
        standardised = (features - self._mean) / self._std
        if len(standardised) < standardised.shape[1]:
            axes = torch.linalg.svd(standardised, full_matrices=False).Vh.T
        else:
            axes = torch.linalg.eigh((standardised.T @ standardised).double()).eigenvectors.float()
        self._axes = axes
        self._inputs = F.pad(standardised @ axes, (0, 1), value=1)

    def create_zero_solution(self, regression_count: int) -> Tensor:
        return self._inputs.new_zeros(
            self._inputs.shape[1], regression_count, self._task.class_count
        )

    def compute_logits(self, solution: Tensor) -> Tensor:
        """[images, regressions, classes]."""
        return (self._inputs @ solution.flatten(1)).view(-1, *solution.shape[1:])

    def minimize_loss(self, masks: Tensor, strength: float, initial_solution: Tensor) -> Tensor:
        sample_weights = masks.T[:, :, None] * self._weights[:, None] / len(self.targets)
        penalty = initial_solution.new_full(
            (len(initial_solution), 1, 1), strength / len(self.targets)
        )
        penalty[-1] = 0
        probabilities = self._task.apply_activation(self.compute_logits(initial_solution))
        curvature = (
            (sample_weights * probabilities * (1 - probabilities)).mean(2).square().mean(1).sqrt()
        )
        scale = ((curvature @ self._inputs.square())[:, None, None] + penalty + 1e-9).rsqrt()
        scaled = (initial_solution / scale).contiguous()
        optimizer = torch.optim.LBFGS(
            [scaled],
            max_iter=_MAX_ITERATIONS,
            tolerance_grad=_TOLERANCE,
            tolerance_change=1e-9,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        def compute_loss() -> Tensor:
            solution = scaled * scale
            data_loss, logit_gradient = self._task.compute_probe_loss(
                self.compute_logits(solution), self.targets, sample_weights
            )
            gradient = (self._inputs.T @ logit_gradient.flatten(1)).view_as(
                solution
            ) + penalty * solution
            scaled.grad = gradient * scale
            return data_loss + (penalty * solution.square()).sum(dtype=torch.float64) / 2

        optimizer.step(compute_loss)
        return scaled * scale

    def to_linear_layer(self, solution: Tensor) -> tuple[Tensor, Tensor]:
        """One regression as the weight and bias of a linear layer on the raw features."""
        weight = (self._axes @ solution[:-1]).T / self._std
        return weight.contiguous(), solution[-1] - weight @ self._mean
