import numpy as np
import pytest

from sweeps.errors import SweepError
from sweeps.run.prediction_files import PredictionFile

IMAGES, CLASSES = ["ok/1.jpg", "crack/1.jpg", "crack/é.jpg", "rust/2.jpg"], ["crack", "ok"]
ROWS = "ok/1.jpg,ok\ncrack/1.jpg,ok\ncrack/é.jpg,crack\n"


def read_outputs(tmp_path, text, encoding="utf-8"):
    (path := tmp_path / "shipped.csv").write_text(text, encoding)
    return PredictionFile.read_from(path).get_outputs(IMAGES, np.arange(3), CLASSES, ["rust"])


@pytest.mark.parametrize(
    "text",
    [
        "path,predicted\n" + ROWS,
        "\ufeffLine 4\r\n\r\nFile name;Prediction\r\n" + ROWS.replace(",", ";"),
        "predicted\tpath\nCrack\te\u0301.jpg\nOK\tC:\\data\\crack\\1.jpg\nok\t/data/ok/1.jpg\n",
        "path,predicted\nother/9.jpg,other\nok/1.jpg,ok\n" + ROWS,
        "path,predicted\n'=data/" + ROWS,
    ],
)
def test_rows_match_images_by_path(tmp_path, text):
    outputs = read_outputs(tmp_path, text)
    assert (outputs.predicted.tolist(), outputs.probabilities, outputs.flagged) == (
        [1, 1, 0],
        None,
        None,
    )


def test_probabilities_flags_and_other_classes_are_read(tmp_path):
    text = "path;predicted;p_ok;p_crack;unknown\nok/1.jpg;rust;0,25;0.75;false\n"
    outputs = read_outputs(tmp_path, text + "crack/1.jpg;ok;1;0;TRUE\né.jpg;crack;0;1;0\n")
    assert outputs.predicted.tolist() == [-1, 1, 0]
    assert outputs.probabilities.tolist() == [[0.75, 0.25], [0, 1], [1, 0]]
    assert outputs.flagged.tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("path,label\n" + ROWS, "needs a header"),
        ("path,predicted\nok/1.jpg,ok\ncrack/1.jpg,\n", "for 1 of the 3 images.*crack/1.jpg"),
        ("path,predicted\n1.jpg,ok\n", "line 2: 1.jpg may be any of crack/1.jpg, ok/1.jpg"),
        ("path,predicted\ntrain/ok/1.jpg,crack\n" + ROWS, "lines 2 and 3"),
        ("path,predicted\n" + ROWS.replace(",ok", ",0"), "line 2, predicts '0'"),
        ("path,predicted,p_ok,p_crack\n" + ROWS.replace("\n", ",93,7\n"), "from 0 to 1"),
        ("path,predicted,unknown\n" + ROWS.replace("\n", ",maybe\n"), "true or false"),
    ],
)
def test_invalid_files_are_rejected_with_the_cause(tmp_path, text, message):
    with pytest.raises(SweepError, match=message):
        read_outputs(tmp_path, text)


def test_other_encodings_are_rejected_with_the_remedy(tmp_path):
    with pytest.raises(SweepError, match="--encoding"):
        read_outputs(tmp_path, "path,predicted\n" + ROWS, "cp1252")
