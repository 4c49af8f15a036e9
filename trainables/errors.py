"""Errors of models and of training."""


class ModelError(ValueError):
    """A model cannot be used as asked. The message gives the cause and the remedy."""


class NoSpatialLayerError(ModelError):
    """No layer of a network has a spatial output, so it has no activation maps."""


class DivergenceError(ArithmeticError):
    """The loss or the predictions are no longer finite."""


class GraphCaptureError(RuntimeError):
    """The training step cannot be captured in a CUDA graph. The worker must be replaced."""


class DamagedFileError(ModelError):
    """A cell's file is missing, or is not what bdsweep wrote."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self.path = path

    def __str__(self) -> str:
        return f"{self.path} is damaged or missing. Repeat the run's command to restore it."
