"""`bdsweep export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import sweeps
from sweeps.cli import options as o
from sweeps.cli.json_output import set_json_result


def export(
    run: Annotated[str, Argument(metavar="RUN", help="A run, or an exported directory.")],
    out: Annotated[
        Path, Option(metavar="DIR|FILE.onnx|FILE.pte", help="Its name selects the format.")
    ],
    dataset: o.DatasetOption = None,
    model: o.ModelOption = None,
    quantize: Annotated[
        bool, Option("--quantize", help="Write ONNX in int8, and compare it with the original.")
    ] = False,
    float16: Annotated[
        bool, Option("--float16", help="Write ONNX or ExecuTorch in float16.")
    ] = False,
    resize: Annotated[
        bool, Option("--resize", help="Make the ONNX input uint8 images of any size.")
    ] = False,
    no_calibration: Annotated[
        bool, Option("--no-calibration", help="Omit what calibrate fitted.")
    ] = False,
    force: o.ForceOption = False,
) -> None:
    """Write a run's best model as a directory, an ONNX file or an ExecuTorch program."""
    from sweeps.cli.printing import print_table

    result = sweeps.export(
        run,
        out,
        dataset,
        model,
        force,
        quantize,
        calibration=not no_calibration,
        float16=float16,
        resize=resize,
    )
    set_json_result({"path": out, **vars(result)})
    if result.difference is None:
        print(f"{out}: {result.model}, with its model card in README.md")
        return
    if (quantized := result.quantized) is None:
        runtime = "ONNX Runtime" if result.format == "onnx" else "ExecuTorch"
        print(f"{out}: {result.model}, within {result.difference:.1g} of PyTorch in {runtime}")
        return
    print(f"{out}: {result.model}, in int8")
    print_table(*quantized.to_table())
    print(
        f"They agree on {quantized.agreement:.1%} of {quantized.image_count:,} validation images."
    )
    if quantized.agreement < 0.95:
        print(
            f"int8 agreement is {quantized.agreement:.1%}, below the 95% threshold. "
            "Export the model without --quantize."
        )
