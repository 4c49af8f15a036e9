"""AutoGluon's image classifier on train/, val/ and test/ class directories.

    PYTHON benchmarks/autogluon_peer.py IMAGES OUTPUT_DIRECTORY

PYTHON is that of an environment with autogluon.multimodal. It prints a JSON object of each test
image's file name and predicted class.
"""

import json
import sys
from pathlib import Path

import pandas as pd
from autogluon.multimodal import MultiModalPredictor


def main(image_directory: Path, output_directory: str) -> None:
    train, val, test = (
        pd.DataFrame({"image": str(path), "label": path.parent.name} for path in sorted(paths))
        for paths in (image_directory.glob(f"{split}/*/*") for split in ("train", "val", "test"))
    )
    predictor = MultiModalPredictor(label="label", path=output_directory, verbosity=0)
    predictor.fit(train, tuning_data=val, presets="medium_quality")
    predicted = predictor.predict(test[["image"]])
    names = (Path(path).name for path in test["image"])
    print("\n" + json.dumps(dict(zip(names, map(str, predicted), strict=True))))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
