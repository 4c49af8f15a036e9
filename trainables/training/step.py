"""The optimizer, the learning rate schedule, and a step that never synchronises with the device."""

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from trainables.specs.recipe import Recipe
from trainables.tasks import TrainingObjective
from trainables.training.learner import Learner

_SCALE_HEADROOM = 8
"""Later batches, especially a short last one, can have larger gradients than the first."""
_RATE_FACTORS = (1, 7)
"""For each parameter group. The second is a head that starts at zero."""


class TrainingStep:
    capturable = False

    def __init__(
        self,
        learner: Learner,
        objective: TrainingObjective,
        recipe: Recipe,
        class_weights: Tensor | None,
    ) -> None:
        self._learner, self._recipe, self._class_weights = learner, recipe, class_weights
        self._objective, device = objective, learner.device
        self.optimizer = create_optimizer(learner.module, recipe, self.capturable)
        self.scaler = torch.amp.GradScaler(device.kind, enabled=device.precision == "float16")
        self.totals = torch.zeros(2, dtype=device.accumulator_dtype, device=device.kind)
        """The epoch's summed loss and its count of correct predictions."""

    @property
    def parameters(self) -> list[Tensor]:
        """The trained parameters, in the order of the optimizer's state."""
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    @property
    def uses_graph(self) -> bool:
        return False

    def __call__(self, learning_rate: float, batch: Tensor, draws: Tensor, targets: Tensor) -> None:
        self._set_learning_rate(learning_rate)
        self._run_step(batch, draws, targets)

    def calibrate_loss_scale(self, batch: Tensor, draws: Tensor, targets: Tensor) -> None:
        """Find float16's loss scale on the first batch, without changing the network.

        Otherwise the scaler skips a step for each halving, and a small dataset has few steps.
        """
        if not self.scaler.is_enabled():
            return
        module = self._learner.module
        buffers = [buffer.clone() for buffer in module.buffers()]
        for scale in (2.0**power for power in range(16, -1, -1)):
            self.optimizer.zero_grad()
            (self._compute_loss(self._compute_logits(batch, draws), targets) * scale).backward()
            gradients = [p.grad for p in module.parameters() if p.grad is not None]
            if torch.stack([gradient.isfinite().all() for gradient in gradients]).all():
                break
        for buffer, saved_buffer in zip(module.buffers(), buffers, strict=True):
            buffer.copy_(saved_buffer)
        self.scaler = torch.amp.GradScaler(self._learner.device.kind, scale / _SCALE_HEADROOM)

    def _set_learning_rate(self, rate: float) -> None:
        for group, factor in zip(self.optimizer.param_groups, _RATE_FACTORS, strict=False):
            if self.capturable:
                group["lr"].fill_(factor * rate)
            else:
                group["lr"] = factor * rate

    def _compute_logits(self, batch: Tensor, draws: Tensor) -> Tensor:
        learner = self._learner
        inputs = learner.to_training_input(batch, draws)
        batch_norm_mode = (
            _allow_single_image_batch(learner.module) if len(batch) == 1 else nullcontext()
        )
        with learner.device.autocast(cache=False), batch_norm_mode:
            logits: Tensor = learner.module(inputs).float()
        return logits

    def _run_step(self, batch: Tensor, draws: Tensor, targets: Tensor) -> None:
        self.optimizer.zero_grad()
        logits = self._compute_logits(batch, draws)
        loss = self._compute_loss(logits, targets)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.totals[0] += loss.detach() * len(targets)
        self.totals[1] += self._objective.count_correct(logits, targets)

    def _compute_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        weights, smoothing = self._class_weights, self._recipe.label_smoothing
        return self._objective.compute_training_loss(logits, targets, weights, smoothing)


@contextmanager
def _allow_single_image_batch(module: nn.Module) -> Iterator[None]:
    """Use running statistics in batch norm layers that get only one value for each channel."""

    def select_mode(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        layer.training = inputs[0].numel() > inputs[0].shape[1]

    with ExitStack() as stack:
        for layer in module.modules():
            if isinstance(layer, _BatchNorm) and layer.training:
                stack.enter_context(layer.register_forward_pre_hook(select_mode))
                stack.callback(layer.train)
        yield


def create_optimizer(module: nn.Module, recipe: Recipe, capturable: bool) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
    head_parameters = set(
        module.get_submodule("head").parameters() if recipe.head == "zero" else ()
    )
    groups = [
        # A CUDA graph captures a float as a constant, but reads a tensor at each replay.
        {"params": members, "lr": torch.zeros((), device="cuda") if capturable else 0.0}
        for is_head in (False, True)
        if (members := [p for p in parameters if (p in head_parameters) == is_head])
    ]
    decay = recipe.weight_decay
    if recipe.optimizer == "sgd":
        sgd = torch.optim.SGD(groups, momentum=recipe.momentum, weight_decay=decay, fused=True)
        # Otherwise these stay uninitialised if loss scaling skips the first step.
        for parameter in parameters if recipe.momentum else ():
            sgd.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
        return sgd
    optimizer_type = torch.optim.AdamW if recipe.optimizer == "adamw" else torch.optim.Adam
    return optimizer_type(groups, weight_decay=decay, fused=True, capturable=capturable)


def compute_learning_rate(recipe: Recipe, step: int, steps_per_epoch: int) -> float:
    """Return the rate at `step`, counted from 0: linear warm-up, then constant or cosine."""
    warmup_steps = round(recipe.warmup_epochs * steps_per_epoch)
    if step < warmup_steps:
        return recipe.learning_rate * (step + 1) / warmup_steps
    if recipe.schedule == "constant":
        return recipe.learning_rate
    progress = (step - warmup_steps) / (recipe.epochs * steps_per_epoch - warmup_steps)
    return recipe.learning_rate * (1 + math.cos(math.pi * progress)) / 2
