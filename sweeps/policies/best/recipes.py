"""The recipes with which `best` trains a probe's backbone."""

from sweeps.planning.distillation import COSINE_ADAMW_SETTINGS
from trainables.specs.cell import Cell

_CNN_RATE, _TRANSFORMER_RATE = 3e-4, 1e-4


def build_partial_cell(probe: Cell) -> Cell:
    """Train the last blocks on the activations that the pass of `probe` can store."""
    is_transformer = probe.model.patch_size > 1
    return probe.with_regime("partial").with_settings(
        epochs=5,
        depth=2 if is_transformer else 3,
        head="zero",
        learning_rate=_TRANSFORMER_RATE if is_transformer else _CNN_RATE,
        warmup_epochs=1.0,
        label_smoothing=0.05,
        flip=False,
        **COSINE_ADAMW_SETTINGS,
    )


def build_finetuning_cell(probe: Cell, epochs: int) -> Cell:
    return probe.with_regime("finetune").with_settings(
        epochs=epochs,
        head="solved",
        learning_rate=3e-5,
        warmup_epochs=0.5,
        crop_scale=0.6,
        **COSINE_ADAMW_SETTINGS,
    )
