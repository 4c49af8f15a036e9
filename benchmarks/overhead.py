"""What a sweep costs beyond its training, on synthetic images.

    python -m benchmarks.overhead

It prints the CPU utilisation over the demo's 25 cells, and then the cost of 100 and 1,000 tiny
cells.
"""

from benchmarks.processes import create_temporary_directory, run_python_module
from tests.drawing import draw_image_directory


def main() -> None:
    with create_temporary_directory() as work_directory:
        demo = run_python_module(
            "sweeps", "demo", "--out", work_directory / "run", home=work_directory / "home"
        )
    print(
        f"demo: {demo.seconds:.0f} s, {demo.peak_gb:.1f} GB, {demo.cpu_utilisation:.0%} busy",
        flush=True,
    )
    for cell_count in (100, 1000):
        with create_temporary_directory() as work_directory:
            arguments = [
                "sweeps",
                "grid",
                "--dataset",
                draw_image_directory(work_directory / "tints"),
                "--seeds",
                cell_count,
            ]
            arguments += ["--model", "resnet18:frozen", "--epochs", 1, "--image-size", 32]
            arguments += ["--out", work_directory / "run"]
            run = run_python_module(*arguments, home=work_directory / "home")
            repeated_run = run_python_module(*arguments, home=work_directory / "home")
            status = run_python_module("sweeps", "status", work_directory / "run")
        print(
            f"{cell_count} cells: {run.seconds:.1f} s in all, {run.seconds / cell_count:.3f} s a "
            f"cell; again {repeated_run.seconds:.2f} s; status {status.seconds:.2f} s"
        )


if __name__ == "__main__":
    main()
