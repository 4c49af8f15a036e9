"""The options that several commands share, each declared once."""

import inspect
from collections.abc import Callable
from dataclasses import Field, asdict, dataclass, fields, is_dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import sweeps
from datasets_bd.options import ReadOptions

if TYPE_CHECKING:
    from sweeps.config.sweep import Sweep

SourceOptions = ReadOptions
RunArgument = Annotated[str, Argument(metavar="RUN", help="A run's directory or s3:// URI.")]
OutOption = Annotated[str | None, Option(metavar="RUN", help="The run's directory or s3:// URI.")]
ForceOption = Annotated[bool, Option("--force", help="Replace a file that bdsweep did not write.")]
PrecisionOption = Annotated[
    str | None, Option(metavar="auto|float32", help="auto is mixed where that is native.")
]
DatasetOption = Annotated[
    str | None, Option("--dataset", metavar="NAME", help="Needed when the run has several.")
]
ModelOption = Annotated[
    str | None,
    Option(
        "--model", metavar="SPEC", help="Or a cell's id, ensemble or refit. By default, the best."
    ),
]


def make_count_option(help_text: str, minimum: int = 1) -> Any:
    return Option(min=minimum, metavar="N", help=help_text)


@dataclass(frozen=True)
class SweepOptions:
    sweep: Annotated[
        str, Option("--sweep", metavar="NAME|FILE", help="transfer, scratch or a TOML file.")
    ] = "transfer"
    seeds: Annotated[int | None, make_count_option("Train each cell with N seeds.")] = None
    epochs: Annotated[int | None, make_count_option("Epochs for every cell.")] = None
    image_size: Annotated[int | None, make_count_option("Train at N×N pixels.", minimum=32)] = None
    precision: PrecisionOption = None
    keep: Annotated[str | None, Option(metavar="all|best|none", help="Weights to retain.")] = None
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any recipe key; A,B is an axis. Repeatable."),
    ] = None

    def to_sweep(self, metric: str | None = None, **overrides: Any) -> "Sweep":
        from sweeps.config.assignments import apply_assignments

        recipe = {"epochs": self.epochs, "image_size": self.image_size, "precision": self.precision}
        arguments: dict[str, Any] = {"seeds": self.seeds, "keep": self.keep}
        recipe = apply_assignments(recipe | {"metric": metric}, self.settings or ())
        return sweeps.load_sweep(self.sweep, recipe=recipe, **arguments | overrides)


BitDepth = Annotated[
    int | None,
    Option(
        min=8, max=16, metavar="N", help="The bits that 16-bit images use. By default, inferred."
    ),
]
SingleGpuOption = Annotated[
    int | None, make_count_option("0 for the CPU. By default, the first GPU.", minimum=0)
]


@dataclass(frozen=True)
class ComputeOptions:
    gpus: Annotated[int | None, make_count_option("GPUs to use. By default, all.", minimum=0)] = (
        None
    )
    address: Annotated[
        str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster, or auto.")
    ] = None
    cells_per_gpu: Annotated[int | None, make_count_option("Give each cell 1/N of a GPU.")] = None
    threads: Annotated[int | None, make_count_option("Give each cell N cores.")] = None
    cuda_graph: Annotated[
        bool | None,
        Option(help="Replay the step from a CUDA graph. By default, except for your own network."),
    ] = None
    checkpoint_seconds: Annotated[
        float, Option(min=0, metavar="S", help="Time between checkpoints.")
    ] = 120
    tensorboard: Annotated[
        bool, Option("--tensorboard", help="Write curves and settings to RUN/tensorboard.")
    ] = False
    mlflow: Annotated[
        str | None, Option(metavar="URI", help="Log the cells and the report to this tracker.")
    ] = None

    def to_compute(self) -> "sweeps.Compute":
        return sweeps.Compute(**asdict(self))


def _create_parameter(field: Field[Any]) -> inspect.Parameter:
    """Convert a field that has typer's annotation, or the arguments of `Option` as its metadata."""
    annotation, default = field.type, field.default
    if default == ():  # typer declares a repeatable option as a list
        annotation, default = list[str] | None, None
    if field.metadata:
        annotation = Annotated[annotation, Option(**field.metadata)]
    return inspect.Parameter(
        field.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the fields of each dataclass parameter of `command` to typer as options."""
    parameters = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in parameters.items() if is_dataclass(p.annotation)
    }
    members = {
        name: {field.name: _create_parameter(field) for field in fields(group)}
        for name, group in groups.items()
    }

    @wraps(command)
    def call_command(**arguments: Any) -> None:
        group_values = {
            name: groups[name](*map(arguments.pop, keys)) for name, keys in members.items()
        }
        command(**arguments, **group_values)

    flat_parameters = [
        parameter
        for name, p in parameters.items()
        for parameter in members.get(name, {name: p}).values()
    ]
    keywords = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat_parameters
    ]
    call_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    call_command.__annotations__ = {
        parameter.name: parameter.annotation for parameter in flat_parameters
    }
    return call_command
