"""The time and peak memory of every command and its Python call, each in a fresh process.

    python -m benchmarks.commands [STEP ...] [--images 1000 10000] [--cells 5] [--cli-only]

The images are synthetic. The cells are minimal, so that training takes little of the time.
With steps named, such as `evaluate` or "data add", their prerequisites are run but not shown.
"""

import argparse
import os
import shlex
import sys
from pathlib import Path
from statistics import median

from benchmarks.photo_sets import generate_dataset
from benchmarks.processes import create_temporary_directory, measure_command

OPTIONS = "--dataset drawn --image-size 32 --epochs 1"
GRID = f"grid --model resnet18:frozen {OPTIONS} --seeds {{cells}} --out run"
SWEEP = (
    "s.load_sweep(datasets='drawn', models='resnet18:frozen', seeds=%s,"
    "recipe=dict(image_size=32, epochs=1))"
)
CELLS = SWEEP % "{cells}"
CHECK, CHECK_CALL = "--model resnet18 --image-size 32", "model='resnet18', image_size=32"
CORRECT = "s.correct_labels('drawn', "

# A step's name, its command, its call, and how often it can be repeated to take a median.
STEPS = [
    ("data add", "data add drawn ../images", "d.add('drawn', [images])", 1),
    ("data list", "data list", "d.list_datasets()", 5),
    ("data show", "data show drawn", "d.describe_dataset('drawn')", 1),
    ("data check", f"data check drawn {CHECK}", f"s.check_labels('drawn', {CHECK_CALL})", 1),
    ("data correct", "data correct drawn ../decided.csv", f"{CORRECT}'../decided.csv')", 1),
    ("data undo", "data correct drawn --undo", f"{CORRECT}undo=True)", 1),
    ("grid --dry-run", f"{GRID} --dry-run", f"s.dry_run({CELLS}, 'run')", 1),
    ("grid", GRID, f"s.grid({CELLS}, 'run')", 1),
    ("grid again", GRID, f"s.grid({CELLS}, 'run')", 3),
    ("tune", f"tune resnet18:frozen {OPTIONS}", f"s.tune({SWEEP % 1})", 1),
    ("status", "status run", "s.status('run')", 5),
    ("report", "report run --out page", "a.write_report(['run'], 'page')", 1),
    (
        "predict",
        "predict run ../images --out labels.csv",
        "s.predict('run', images).save_csv('labels.csv')",
        1,
    ),
    ("export", "export run --out best.onnx", "s.export('run', 'best.onnx')", 1),
    (
        "predict --explain",
        "predict run ../images --explain maps",
        "list(s.predict('run', [images], explain='maps'))",
        1,
    ),
    (
        "export --quantize",
        "export run --out int8.onnx --quantize",
        "s.export('run', 'int8.onnx', quantize=True)",
        1,
    ),
    ("evaluate", "evaluate run ../others", "s.evaluate('run', '../others')", 1),
    ("evaluate again", "evaluate run ../others", "s.evaluate('run', '../others')", 3),
    (
        "calibrate",
        "calibrate run --metric balanced_accuracy",
        "s.calibrate('run', metric='balanced_accuracy')",
        1,
    ),
    ("export directory", "export run --out model", "s.export('run', 'model')", 1),
    (
        "export --resize",
        "export run --out model.onnx --resize",
        "s.export('run', 'model.onnx', resize=True)",
        1,
    ),
    (
        "export --float16",
        "export run --out half.onnx --float16",
        "s.export('run', 'half.onnx', float16=True)",
        1,
    ),
    (
        "predict directory",
        "predict model ../others --out others.csv",
        "s.predict('model', '../others').save_csv('others.csv')",
        1,
    ),
    ("predict onnx", "predict model.onnx ../images", "list(s.predict('model.onnx', images))", 1),
    *(
        (
            f"evaluate {name}",
            f"evaluate run ../others --model {file}",
            f"s.evaluate('run', '../others', model='{file}')",
            1,
        )
        for name, file in (("csv", "others.csv"), ("directory", "model"), ("onnx", "model.onnx"))
    ),
    ("refit", "refit run", "s.refit('run')", 1),
    (
        "distill",
        "distill run --student custom-lite --epochs 1",
        "s.distill('run', 'custom-lite', recipe=dict(epochs=1))",
        1,
    ),
    (
        "best",
        "best --dataset drawn --minutes {minutes}",
        "s.best(s.load_sweep('best', datasets='drawn'), {minutes})",
        1,
    ),
    ("data remove", "data remove drawn", "d.remove_dataset('drawn')", 1),
]
PREREQUISITES = {
    "data undo": ["data correct"],
    "grid again": ["grid"],
    "evaluate again": ["evaluate"],
    "predict directory": ["export directory"],
    "predict onnx": ["export --resize"],
    "evaluate csv": ["evaluate", "predict directory"],
    "evaluate directory": ["evaluate", "export directory"],
    "evaluate onnx": ["evaluate", "export --resize"],
}
"""The steps that must come before each. Any that reads the run needs `grid`, and all `data add`."""
WITHOUT_INPUT = ["--help", "grid --epoch 3", "grid --model vgg16:frozn", "grid --dataset pady"]
PRELUDE = (
    "import analysis as a, datasets_bd as d, sweeps as s, pathlib;"
    "images = pathlib.Path('../images');"
)
BDSWEEP = str(Path(sys.executable).with_name("bdsweep"))


def measure_step(arguments: list[str], directory: Path, repeats: int, check: bool = True) -> str:
    directory.mkdir(exist_ok=True)
    env = os.environ | {"BDSWEEP_HOME": str(directory / "home")}
    runs = [measure_command(arguments, env, directory, check=check) for _ in range(repeats)]
    seconds, peak_gb = median(run.seconds for run in runs), max(run.peak_gb for run in runs)
    return f"{seconds:7.2f} s {peak_gb:4.1f} GB"


def get_required_steps(names: list[str]) -> set[str]:
    required_steps = {"data add", *names}
    for name, command, *_ in reversed(STEPS):  # a prerequisite comes before its step
        if name in required_steps:
            required_steps.update(PREREQUISITES.get(name, ()))
            required_steps.update(["grid"] * (" run" in command.partition("--")[0]))
    return required_steps


def measure_steps(
    requested_steps: list[str], image_count: int, options: argparse.Namespace
) -> None:
    required_steps = get_required_steps(requested_steps)
    print(f"\n{image_count:,} synthetic images, {options.cells} cells: the command, and the call")
    with create_temporary_directory() as work_directory:
        generate_dataset(work_directory / "images", image_count, class_count=3)
        if required_steps & {"evaluate", "predict directory"}:
            generate_dataset(work_directory / "others", image_count, class_count=3)
        (work_directory / "decided.csv").write_text("path,decision\ntrain/0/0.jpg,relabel 1\n")
        for name, command, call, repeats in (step for step in STEPS if step[0] in required_steps):
            invocations = {"command": [BDSWEEP, *shlex.split(command.format(**vars(options)))]}
            if not options.cli_only:
                invocations["call"] = [sys.executable, "-c", PRELUDE + call.format(**vars(options))]
            results = [
                measure_step(arguments, work_directory / interface, repeats)
                for interface, arguments in invocations.items()
            ]
            if name in requested_steps:
                print(f"{name:18}", *results, flush=True)


def main() -> None:
    parser, step_names = argparse.ArgumentParser(), [name for name, *_ in STEPS]
    parser.add_argument("steps", nargs="*", metavar="STEP", choices=step_names)
    parser.add_argument("--images", type=int, nargs="+", default=[1000, 10_000])
    parser.add_argument("--cells", type=int, default=5, help="of `grid`")
    parser.add_argument("--minutes", type=float, default=1, help="of `best`")
    parser.add_argument("--cli-only", action="store_true")
    options = parser.parse_args()
    with create_temporary_directory() as work_directory:
        for line in () if options.steps else WITHOUT_INPUT:
            print(measure_step([BDSWEEP, *line.split()], work_directory, 5, check=False), line)
    for image_count in options.images:
        measure_steps(options.steps or step_names, image_count, options)


if __name__ == "__main__":
    main()
