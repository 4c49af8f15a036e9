"""`bdsweep data`."""

import shlex
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

import datasets_bd
import sweeps
from datasets_bd.errors import format_byte_count, format_truncated_list
from sweeps.cli import options as o
from sweeps.cli.json_output import JsonCommand, set_json_result

if TYPE_CHECKING:
    from datasets_bd import Dataset

app = Typer(help="Add, inspect and correct datasets.", no_args_is_help=True, rich_markup_mode=None)

DatasetArgument = Annotated[
    str, Argument(metavar="NAME|PATH", help="A stored dataset, or a source.")
]


@app.command(cls=JsonCommand)
@o.expand_option_groups
def add(
    *,
    name: str,
    sources: Annotated[list[str], Argument(help="Paths, or hf://datasets/OWNER/NAME.")],
    derived: Annotated[
        list[Path] | None, Option(metavar="SOURCE", help="Augmented images, for training only.")
    ] = None,
    reading: o.SourceOptions,
) -> None:
    """Prepare a dataset from directories or archives."""
    from sweeps.progress.display import open_progress_view

    with open_progress_view(None) as view:
        dataset = datasets_bd.add(
            name, sources, derived=derived or (), progress=view.progress, **asdict(reading)
        )
    set_json_result(_print_dataset_summary(dataset))


@app.command(cls=JsonCommand)
def fetch(names: Annotated[list[str], Argument(help="footpath, mango or paddy.")]) -> None:
    """Download and prepare built-in datasets."""
    from sweeps.progress.display import open_progress_view

    summaries = []
    for name in names:
        with open_progress_view(None) as view:
            dataset = datasets_bd.fetch_dataset(name, progress=view.progress)
        summaries.append(_print_dataset_summary(dataset))
    set_json_result({"datasets": summaries})


@app.command("list", cls=JsonCommand)
def list_() -> None:
    """List the prepared datasets."""
    from sweeps.cli.printing import print_table

    summaries = datasets_bd.list_datasets()
    rows = [
        [
            summary.name,
            f"{summary.image_count:,}",
            summary.class_count,
            format_byte_count(summary.byte_count),
            "synthetic" * summary.synthetic,
        ]
        for summary in summaries
    ]
    if rows:
        print_table(["name", "images", "classes", "disk", ""], rows)
    if missing_names := [
        name for name in datasets_bd.BUILTIN if name not in {summary.name for summary in summaries}
    ]:
        print(f"Built in, but not added yet: {', '.join(missing_names)}")
    set_json_result({"datasets": summaries, "builtin_not_added": missing_names})


@app.command(cls=JsonCommand)
def show(name: str) -> None:
    """Show a dataset's classes, splits and duplicates, and write contact sheets."""
    from sweeps.cli.printing import print_table

    description = datasets_bd.describe_dataset(name)
    classes = []
    for index, class_name in enumerate(description.classes):
        counts = {split: values[index] for split, values in description.counts.items()}
        split_counts = {split: counts.get(split) for split in ("train", "val", "test")}
        classes.append({"name": class_name, "image_count": sum(counts.values()), **split_counts})
    audit = [{"description": text, "count": count} for text, count in description.audit.items()]
    values = {key: value for key, value in vars(description).items() if key != "counts"}
    set_json_result(values | {"classes": classes, "audit": audit})
    print_table(
        ["class", *description.counts],
        zip(description.classes, *description.counts.values(), strict=True),
    )
    print(f"\nThe largest class is {description.imbalance:.1f} times the smallest.")
    if description.read_as:
        print(f"Read as {description.read_as}.")
    for audit_item, count in description.audit.items():
        print(f"{count:>8,}  {audit_item}")
    print(
        *description.notes,
        *(f"Contact sheet: {sheet}" for sheet in description.contact_sheets),
        sep="\n",
    )


@app.command(cls=JsonCommand)
@o.expand_option_groups
def check(
    *,
    dataset: DatasetArgument,
    out: Annotated[
        Path, Option(metavar="FILE", help="The CSV file. The page is written beside it.")
    ] = Path("review.csv"),
    model: Annotated[
        str | None, Option(metavar="NAME", help="The backbone. By default, convnext_tiny.fb_in22k.")
    ] = None,
    image_size: Annotated[
        int, o.make_count_option("Compute features at N×N pixels.", minimum=32)
    ] = 224,
    force: o.ForceOption = False,
    reading: o.SourceOptions,
) -> None:
    """List the images with a suspect label or low quality, and write a page to review them."""
    review = sweeps.check_labels(
        dataset, out, model=model, image_size=image_size, force=force, **asdict(reading)
    )
    set_json_result(
        {
            "dataset": review.dataset,
            "image_count": review.image_count,
            "issues": [
                asdict(issue) | {"suggested": issue.suggested or None, "votes": issue.votes or None}
                for issue in review.doubts
            ],
            "csv": review.csv,
            "page": review.page,
            "notes": review.notes,
        }
    )
    print(review, *review.notes, sep="\n")
    if review.doubts:
        arguments = shlex.join([dataset, str(review.csv), *reading.to_cli_arguments()])
        print("Suggestions are model-labelled.")
        print(f"Next: decide in {review.page}, save, and run the command that the page then shows.")
        print(f"Or fill in the CSV's column `decision`, and run: bdsweep data correct {arguments}")


@app.command(cls=JsonCommand)
@o.expand_option_groups
def correct(
    *,
    dataset: DatasetArgument,
    review: Annotated[Path | None, Argument(help="The CSV file of check, filled in.")] = None,
    undo: Annotated[
        bool, Option("--undo", help="Revert this review's decisions, or without one, all.")
    ] = False,
    reading: o.SourceOptions,
) -> None:
    """Store a review's decisions as corrections of its images. Source files are not changed."""
    corrected = sweeps.correct_labels(dataset, review, undo=undo, **asdict(reading))
    set_json_result(corrected)
    print(f"{corrected}, in all.")
    if names := corrected.unmatched:
        print(
            f"Skipped {len(names):,} that the dataset does not have: "
            f"{format_truncated_list(map(repr, names))}"
        )
    print("Next: repeat your grid or best command. Its report compares before and after.")


@app.command(cls=JsonCommand)
def remove(name: str) -> None:
    """Delete a prepared dataset. Its source files and its corrections stay."""
    datasets_bd.remove_dataset(name)
    set_json_result({"name": name})
    print(f"Removed {name}.")


def _print_dataset_summary(dataset: "Dataset") -> dict[str, object]:
    """Return the same values for `--json`."""
    notes = dataset.partitions(datasets_bd.Split())[0].notes
    counts = f"{len(dataset.labels):,} images in {len(dataset.classes)} classes"
    print(f"{dataset.name}: {counts}{', multi-label' * (dataset.task_kind == 'multilabel')}")
    print(f"Read as {dataset.read_as}.")
    print(*notes, sep="\n")
    print(f"Next: bdsweep data show {dataset.name}, or bdsweep grid --dataset {dataset.name}")
    return {
        "name": dataset.name,
        "image_count": len(dataset.labels),
        "classes": dataset.classes,
        "task_kind": dataset.task_kind,
        "read_as": dataset.read_as,
        "notes": notes,
    }
