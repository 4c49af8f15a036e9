"""Text decoding and CSV parsing, alone and through label tables and reviews."""

import csv
import io
import random

import pytest

from datasets_bd import DataError
from datasets_bd.label_review.decisions import read_review
from datasets_bd.sources.text import decode_text, parse_csv
from tests.datasets_bd.files import add_files, create_images, get_labels_by_path

IMAGES = create_images("x/a.png", "x/b.png", "y/c.png", "y/d.png")
TABLE = "file,label\na.png,Käse\nb.png,Brot\nc.png,Käse\nd.png,Brot\n"
EXPECTED_LABELS = dict(zip(IMAGES, ["Käse", "Brot"] * 2, strict=True))


def test_decode_text_removes_the_byte_order_mark_and_normalizes_line_endings():
    assert decode_text("ä\r\nb\rc\n".encode("utf-8-sig")) == "ä\nb\nc\n"


@pytest.mark.parametrize(
    ("data", "encoding"),
    [(b"K\xe4se", None), (b"a\0b\0", None), ("ab".encode("utf-16"), "cp1252"), (b"ab", "utf-16")],
)
def test_decode_text_rejects_the_wrong_encoding(data, encoding):
    with pytest.raises(UnicodeError):
        decode_text(data, encoding)


@pytest.mark.parametrize("separator", ",;\t")
def test_parse_csv_inverts_the_csv_writer(separator):
    rng = random.Random(0)
    rows = [[f"a{''.join(rng.choices(',;\t\n" ä', k=4))}b" for _ in range(3)] for _ in range(100)]
    csv.writer(stream := io.StringIO(), delimiter=separator).writerows(rows)
    text = decode_text(stream.getvalue().encode())
    assert [cells for _, cells in parse_csv(text, separator, "t.csv")] == rows


def test_parse_csv_numbers_rows_by_their_first_line_and_accepts_padded_quotes():
    rows = parse_csv('"a" , b\n\n,\n"c\nd",e\nf', ",", "t.csv")
    assert list(rows) == [(1, ["a", "b"]), (4, ["c\nd", "e"]), (6, ["f"])]


@pytest.mark.parametrize("last_label", ["Brot", '"Brot"'])
def test_read_table_rejects_an_unclosed_quote(tmp_path, last_label):
    text = f'file,label\na.png,Käse\nb.png,Brot\nc.png,"Käse\nd.png,{last_label}\n'
    with pytest.raises(DataError, match=r"line 4: .* Check its quotes"):
        add_files(tmp_path, IMAGES | {"labels.csv": text})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
@pytest.mark.parametrize(("name", "separator"), [("t.csv", ","), ("t.txt", "\t"), ("t.txt", " ")])
def test_read_table_requires_the_encoding_option(tmp_path, name, separator, encoding):
    files = IMAGES | {name: TABLE.replace(",", separator).encode(encoding)}
    with pytest.raises(DataError, match=f"{name} is not UTF-8 text.* --encoding"):
        add_files(tmp_path, files)
    assert get_labels_by_path(add_files(tmp_path, files, encoding=encoding)) == EXPECTED_LABELS


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "file,label,note\na.png,x,ä\n"),
        ("t.csv", "id,label\nä,x\n"),
        ("t.txt", "ä.png x\n"),
        ("t.txt", "a Käse\n"),
        ("val.txt", "ä\n"),
    ],
)
def test_read_table_never_skips_an_undecodable_table(tmp_path, name, text):
    with pytest.raises(DataError, match="--encoding cp1252"):
        add_files(tmp_path, IMAGES | {name: text.encode("cp1252")})


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_read_table_ignores_an_undecodable_description(tmp_path, encoding):
    files = IMAGES | {"about.txt": "Collected by Müller, at 30°C.".encode(encoding)}
    assert add_files(tmp_path, files).classes == ("x", "y")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_read_review_rejects_other_encodings(tmp_path, encoding):
    (path := tmp_path / "review.csv").write_text("path,decision\nKäse/a.png,drop\n", encoding)
    with pytest.raises(DataError, match="Save it as UTF-8") as error_info:
        read_review(path)
    assert "--encoding" not in str(error_info.value)
