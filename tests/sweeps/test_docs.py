import csv
import re
import shlex
from importlib.metadata import version
from pathlib import Path

import pytest
import yaml

from sweeps import load_sweep
from sweeps.config.sweep import SearchConfig, Sweep
from tests.sweeps.helpers import read_table_rows, run_cli
from trainables.specs.recipe import Recipe

DOCS = Path(__file__).parents[2] / "docs"


def read_code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.S)


@pytest.mark.ray
def test_docs_example_sweep_runs_on_real_images(real_images, tmp_path):
    assert read_code_blocks("sweeps.md", "toml") == [
        (DOCS / "examples/how-much-data.toml").read_text()
    ]
    (tmp_path / "docs").symlink_to(DOCS)
    (commands,) = read_code_blocks("sweeps.md", "sh")
    for line in commands.replace("PHOTOS", str(real_images / "rice.zip")).splitlines():
        fast_options = ["--image-size", 32, "--epochs", 1] if " grid " in line else []
        process = run_cli(*shlex.split(line)[1:], *fast_options, cwd=tmp_path)
        assert process.returncode == 0, process.stderr
    results = read_table_rows(tmp_path / "runs/how-much-data", "results")
    assert (len(results), len({row["train_images"] for row in results})) == (12, 3)
    assert len(list(csv.reader((tmp_path / "predictions.csv").read_text().splitlines()))) == 1 + 288
    assert (tmp_path / "best.onnx").stat().st_size > 10_000


def test_docs_links_resolve():
    for page in (*DOCS.glob("*.md"), *DOCS.parent.glob("*.md")):
        for file, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            if anchor:
                headings = re.findall("^#+ (.*)", target.read_text().lower(), re.M)
                assert anchor in [h.replace(" ", "-").replace("`", "") for h in headings], (
                    page.name,
                    anchor,
                )


def test_docs_mention_every_sweep_file_key(tmp_path):
    text = (DOCS / "sweeps.md").read_text() + (DOCS / "tuning.md").read_text()
    for key in (*Recipe.model_fields, *Sweep.model_fields, *SearchConfig.model_fields):
        assert re.search(rf"`(\[|--)?{key.replace('_', '[-_]')}\b", text), key
    (tmp_path / "s.toml").write_text(read_code_blocks("tuning.md", "toml")[0])
    assert len(load_sweep(tmp_path / "s.toml").search.space) == 3


@pytest.mark.usefixtures("without_ray")
def test_docs_example_policy_runs(synthetic_source, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").symlink_to(synthetic_source)
    (*_, code), names = read_code_blocks("architecture.md", "python"), {}
    exec(code.replace("> 0.5", "> 0"), names)
    assert [row["variant"] for row in names["outcome"].results] == ["epochs=10", "epochs=20"]


def test_docs_kuberay_manifest_matches_the_ray_version_and_uses_token_auth():
    cluster = yaml.safe_load(read_code_blocks("clusters.md", "yaml")[0])["spec"]["rayClusterSpec"]
    assert cluster["rayVersion"].split(".")[:2] == version("ray").split(".")[:2]
    assert cluster["authOptions"] == {"mode": "token"}


def test_changelog_names_the_package_version_as_its_newest_release():
    headings = re.findall("^## (.*)", (DOCS.parent / "CHANGELOG.md").read_text(), re.M)
    newest_release = next(heading for heading in headings if heading != "Unreleased")
    assert run_cli("--version").stdout == f"bdsweep {newest_release}\n"
