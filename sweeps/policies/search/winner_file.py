"""Write the winner of a search as a sweep file."""

from collections.abc import Mapping
from itertools import count
from pathlib import Path

import tomli_w

from analysis.store.directory import Directory
from sweeps.config.sweep import Sweep
from sweeps.run import output_files

_COMPARISON_MODELS = ("resnet18:frozen", "vgg16:frozen", "resnet18:finetune")
"""Fine-tuning VGG-16 would take longer than these and the winner together."""


def write_winner_file(run: Directory, sweep: Sweep, settings: Mapping[str, float]) -> str:
    """Write `winner.toml`, or `winner-2.toml` if the user has edited that, and return its path."""
    text = _format_sweep_file(sweep, settings).encode()
    names = (f"winner-{number}.toml" if number > 1 else "winner.toml" for number in count(1))
    name = next(
        n for n in names if not output_files.is_user_file(run, n) or run.read(n) in (b"", text)
    )
    with output_files.write_output_file(run, name) as path:
        path.write_bytes(text)
    return f"{run}/{name}"


def _format_sweep_file(sweep: Sweep, settings: Mapping[str, float]) -> str:
    """Return the searched sweep as TOML, with the winner and `_COMPARISON_MODELS` as its models."""
    document = sweep.model_dump(
        mode="json", exclude_unset=True, exclude_none=True, exclude={"name", "search"}
    )
    (source,), (winner,) = sweep.datasets, document["models"]
    if Path(source).exists():
        document["datasets"] = [str(Path(source).absolute())]
    for table in (document, *document.get("dataset", {}).values()):
        if Path(table.get("labels", "")).is_file():
            table["labels"] = str(Path(table["labels"]).absolute())
    if ".py:" in winner["spec"]:
        winner["spec"] = str(Path(winner["spec"]).absolute())
    if "weights" in winner:
        winner["weights"] = str(Path(winner["weights"]).absolute())
    document["models"] = [winner | dict(settings), *_COMPARISON_MODELS]
    return tomli_w.dumps({key: value for key, value in document.items() if value != {}})
