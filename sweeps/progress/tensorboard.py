"""Write each cell's curves and settings as a separate TensorBoard run."""

from collections.abc import Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Self

from analysis.store.directory import Directory
from datasets_bd.store.records import slugify
from sweeps.errors import SweepError
from trainables.specs import events
from trainables.specs.result import EpochScores

if TYPE_CHECKING:
    from torch.utils.tensorboard import SummaryWriter

_FLUSH_SECONDS = 5


class TensorBoardLogger:
    def __init__(self, log_directory: Directory) -> None:
        if not find_spec("tensorboard"):
            raise SweepError("--tensorboard needs its extra. Run: pip install tensorboard")
        if not log_directory.is_local:
            raise SweepError("--tensorboard appends to its files, so it needs a local run.")
        self._log_directory = Path(log_directory.address)
        self._queued: dict[str, events.Queued] = {}
        self._writers: dict[str, SummaryWriter] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for writer in self._writers.values():
            writer.close()

    def on_event(self, event: events.Event) -> None:
        match event:
            case events.Queued():
                self._queued[event.cell] = event
            case events.Resumed(history=history):
                self._write_epochs(event.cell, history)
            case events.Epoch(scores=scores):
                self._write_epochs(event.cell, [scores])
            case events.Finished(result=result) if event.cell not in self._writers:
                self._write_epochs(event.cell, result.history)
        if isinstance(event, events.Ended | events.Retrying) and event.cell in self._writers:
            self._writers.pop(event.cell).close()

    def _write_epochs(self, cell: str, epochs: Sequence[EpochScores]) -> None:
        if cell not in self._writers:
            self._writers[cell] = self._open_writer(self._queued[cell])
        for scores in epochs:
            for name, value in asdict(scores).items():
                if name != "epoch" and value is not None:
                    self._writers[cell].add_scalar(name, value, scores.epoch)

    def _open_writer(self, queued: events.Queued) -> "SummaryWriter":
        """Replace the cell's event files, so that a resumed cell logs no epoch twice."""
        from torch.utils.tensorboard import SummaryWriter
        from torch.utils.tensorboard.summary import hparams

        for old_file in self._log_directory.glob(f"*-{queued.cell}/events.out.tfevents.*"):
            old_file.unlink()
        name = slugify(queued.label, ".=")[:60].strip("-.")
        writer = SummaryWriter(
            self._log_directory / f"{name}-{queued.cell}", flush_secs=_FLUSH_SECONDS
        )
        cell = queued.definition
        settings = {"model": cell.model.spec, "seed": cell.seed, **cell.settings}
        hyperparameters = {key: value for key, value in settings.items() if value is not None}
        assert writer.file_writer
        # The first summary would limit TensorBoard's table to this cell's settings.
        for summary in hparams(hyperparameters, {})[1:]:
            writer.file_writer.add_summary(summary)
        return writer
