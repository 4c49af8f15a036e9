"""Hardware and execution options. None of them is part of a cell's id."""

from dataclasses import dataclass, field
from importlib.util import find_spec

from sweeps.errors import SweepError

MAX_CELLS_PER_GPU = 8


@dataclass(frozen=True)
class Compute:
    gpus: int | None = None
    """The number of GPUs to use. None uses all of them."""
    address: str | None = None
    """A running Ray cluster to join. None uses this process's Ray connection, or starts Ray."""
    cells_per_gpu: int | None = None
    """Overrides the GPU fraction that is estimated for each cell."""
    threads: int | None = None
    """Overrides the number of cores that is allocated to each cell."""
    cuda_graph: bool | None = None
    """Replay the step from a CUDA graph. None does where memory allows, except for users' code."""
    checkpoint_seconds: float = 120
    tensorboard: bool = False
    """Also write each cell's curves and settings under `RUN/tensorboard`."""
    mlflow: str | None = field(default=None, repr=False)
    """The URI of an MLflow tracker to log the cells and the report to. It may hold credentials."""

    def __post_init__(self) -> None:
        for name, minimum in [
            ("gpus", 0),
            ("cells_per_gpu", 1),
            ("threads", 1),
            ("checkpoint_seconds", 0),
        ]:
            if (value := getattr(self, name)) is not None and not value >= minimum:
                raise SweepError(f"--{name.replace('_', '-')} must be at least {minimum}.")
        if self.address and "://" in self.address:
            raise SweepError(
                "--address is HOST:PORT of the cluster's head, or auto, from one of its nodes. "
                "From elsewhere, send the command with `ray job submit`."
            )
        if self.mlflow is not None:
            _validate_tracking_uri(self.mlflow)


def _validate_tracking_uri(uri: str) -> None:
    if "://" not in uri and uri != "databricks":
        raise SweepError(
            "--mlflow takes a tracking URI, such as http://HOST:5000 or sqlite:///mlflow.db."
        )
    # A directory named mlflow on sys.path is a namespace package, which has no origin.
    if not getattr(find_spec("mlflow"), "origin", None):
        raise SweepError("--mlflow needs its extra. Run: pip install mlflow-skinny")
