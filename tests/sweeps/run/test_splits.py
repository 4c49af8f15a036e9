"""Split assignments and the winner when a dataset changes between commands."""

import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test
from PIL import Image

import analysis
import sweeps
from analysis.store.directory import Directory
from sweeps.run.winner import select_cell
from tests.sweeps.helpers import RecordingView, read_table_rows
from tests.sweeps.synthetic_data import (
    build_sweep,
    read_split_assignments,
    swap_classes,
    write_dataset,
    write_image,
)
from trainables.specs.events import Started

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("without_ray")]


@pytest.fixture
def source_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("BDSWEEP_HOME", str(tmp_path / "home"))
    return write_dataset(tmp_path / "images")


def run_grid(source, run=None, **overrides):
    return sweeps.grid(
        build_sweep(source, **overrides), run or source.parent / "run", view=sweeps.View()
    )


def test_grid_makes_a_restored_version_current_again(source_directory):
    first = run_grid(source_directory)
    swap_classes(source_directory, "red", "green")
    swapped = run_grid(source_directory)
    swap_classes(source_directory, "red", "green")
    view = RecordingView()
    assert sweeps.grid(build_sweep(source_directory), first.run, view=view).winners == first.winners
    assert not view.get_events(Started)
    assert select_cell(Directory.from_address(first.run))["cell"] == first.results[0]["cell"]
    earlier = [cell.cell for cell in sweeps.status(first.run).cells if "earlier" in cell.label]
    assert earlier == [swapped.results[0]["cell"]]


@pytest.mark.parametrize("split", [{}, {"folds": 3}])
def test_grid_excludes_training_images_that_a_new_image_links_to_the_test_split(
    source_directory, split
):
    def write_table():
        lines = (f"{path},{path.partition('/')[0]},{group}" for path, group in groups.items())
        (source_directory / "labels.csv").write_text("\n".join(["path,label,group", *lines]))

    groups = {
        path.relative_to(source_directory).as_posix(): path.stem
        for path in source_directory.rglob("*.png")
    }
    write_table()
    run = run_grid(source_directory, split=split).run
    before = read_split_assignments(run, source_directory)
    test_path, train_path = (
        next(
            path
            for path in sorted(groups)
            if before[0][(source_directory / path).read_bytes()] == split_name
        )
        for split_name in ("test", "train")
    )
    write_image(source_directory, "red/new.png", 0, 5000)
    groups |= dict.fromkeys([test_path, train_path, "red/new.png"], "one specimen")
    write_table()
    run_grid(source_directory, split=split)
    after, new = (
        read_split_assignments(run, source_directory),
        (source_directory / "red/new.png").read_bytes(),
    )
    assert before[0].keys() - after[0].keys() == {(source_directory / train_path).read_bytes()}
    assert [fold.get(new) for fold in after].count("test") == 1
    for old, current in zip(before, after, strict=True):
        assert all(
            old[image] == split_name for image, split_name in current.items() if image != new
        )
    assert any(
        "left out" in note for row in read_table_rows(run, "partitions") for note in row["notes"]
    )


def test_grid_keeps_splits_after_re_encoding_images_or_moving_the_directory(
    source_directory, tmp_path
):
    run = run_grid(source_directory).run
    before = {row["path"]: row["split"] for row in read_table_rows(run, "samples")}
    for path in source_directory.rglob("*.png"):
        Image.open(path).copy().save(path, compress_level=1)
    run_grid(source_directory)
    (current,) = read_split_assignments(run, source_directory)
    assert {path: current[(source_directory / path).read_bytes()] for path in before} == before

    moved = Path(shutil.move(source_directory, tmp_path / "renamed"))
    assert list(run_grid(moved).winners) == ["images"]
    (moved / "red/red-0.png").unlink()
    assert list(run_grid(moved).winners) == ["images"]
    assert read_split_assignments(run, moved)[0].items() <= current.items()


def test_grid_reads_a_path_with_another_exclusion_as_a_version_of_its_dataset(source_directory):
    run = run_grid(source_directory).run
    for patterns in (["red-0.png"], ["red-0.png", "red-1.png"]):
        assert list(run_grid(source_directory, exclude=patterns).winners) == ["images"]
    assert len({row["version"] for row in read_table_rows(run, "partitions")}) == 3
    assert list(run_grid(source_directory, positive="red").winners) != ["images"]


def test_grid_keeps_splits_after_converting_and_relabelling_images(source_directory):
    run = run_grid(source_directory).run
    before = {Path(row["path"]).stem: row["split"] for row in read_table_rows(run, "samples")}
    for path in list(source_directory.rglob("*.png")):
        Image.open(path).save(path.with_suffix(".jpg"))
        path.unlink()
    swap_classes(source_directory, "red", "green")
    run_grid(source_directory)
    assert {
        Path(row["path"]).stem: row["split"] for row in read_table_rows(run, "samples")[40:]
    } == before


def test_grid_rejects_two_versions_of_one_dataset(source_directory, tmp_path):
    run_grid(source_directory)
    old = shutil.copytree(source_directory, tmp_path / "old")
    write_image(source_directory, "red/new.png", 0, 5000)
    with pytest.raises(sweeps.SweepError, match="as versions of images"):
        run_grid(source_directory, datasets=[source_directory, old])


def test_grid_keeps_an_image_in_training_if_the_source_moves_it_to_test(synthetic_source, tmp_path):
    source = shutil.copytree(synthetic_source, tmp_path / "images")
    shutil.copy(source / "test/green/73.png", source / "train/green/leak.png")
    run = run_grid(source).run
    (before,) = read_split_assignments(run, source)
    (source / "train/green/1.png").rename(source / "test/green/1.png")
    run_grid(source)
    assert read_split_assignments(run, source) == [before]
    assert len(read_table_rows(run, "samples")) == 2 * 90
    assert "keep the side" in " ".join(read_table_rows(run, "partitions")[-1]["notes"])


def test_load_model_does_not_fall_back_to_an_earlier_version(source_directory):
    run = run_grid(source_directory).run
    swap_classes(source_directory, "red", "green")
    failing = build_sweep(source_directory).models[0].spec.replace("tiny", "broken")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MARKER_DIRECTORY", str(source_directory.parent))
        assert run_grid(source_directory, models=[failing]).failed
    with pytest.raises(sweeps.SweepError, match="No cell has finished on the current version"):
        sweeps.load_model(run)


class DatasetEditMachine(RuleBasedStateMachine):
    """Edits, relabels, damages and reruns, and records the split that each image was assigned."""

    split = None

    def __init__(self):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp())
        self.source, self.run = write_dataset(self.directory / "images"), self.directory / "run"
        self.added, self.deleted, self.known_splits, self.damaged = 0, [], {}, set()
        self.rerun_grid("accuracy", "all")

    def teardown(self):
        try:
            self.rerun_grid("accuracy", "best")
        finally:
            shutil.rmtree(self.directory)

    def get_image_path(self, number):
        paths = sorted(self.source.rglob("*.png"))
        return paths[number % len(paths)]

    @rule(label=st.integers(0, 1))
    def add_image(self, label):
        self.added += 1
        write_image(
            self.source, f"{('red', 'green')[label]}/{self.added}.png", label, 5000 + self.added
        )

    @rule(number=st.integers(0, 99))
    def delete_image(self, number):
        path = self.get_image_path(number)
        self.deleted.append((path, path.read_bytes()))
        path.unlink()

    @rule()
    def restore_images(self):
        while self.deleted:
            Path.write_bytes(*self.deleted.pop())

    @rule(number=st.integers(0, 99))
    def relabel_image(self, number):
        path = self.get_image_path(number)
        path.rename(self.source / {"red": "green", "green": "red"}[path.parent.name] / path.name)

    @rule()
    def swap_class_names(self):
        swap_classes(self.source, "red", "green")

    @rule(number=st.integers(0, 999), keep=st.sampled_from([0, 0.5, None]))
    def damage_run_file(self, number, keep):
        files = sorted(path for path in self.run.rglob("*") if path.is_file())
        path = files[number % len(files)]
        if path.suffix == ".arrow" and path.name in self.damaged:
            return  # a table and its backup may not both be lost
        self.damaged.add(path.name)
        is_signature_file = path.parent.name == "signatures"
        if is_signature_file:  # without signatures, pending edits could be rejected as uncertain
            self.rerun_grid("accuracy", "all")
        data = path.read_bytes()
        path.unlink() if keep is None else path.write_bytes(data[: int(keep * len(data))])
        if is_signature_file:
            self.rerun_grid("accuracy", "all")

    @rule(metric=st.sampled_from(["accuracy", "macro_f1"]), keep=st.sampled_from(["all", "best"]))
    def rerun_grid(self, metric, keep):
        options = {"rates": (0.001, 0.1), "metric": metric, "keep": keep, "split": self.split}
        outcome = run_grid(self.source, **options)
        self.damaged.clear()
        for fold, current in enumerate(read_split_assignments(self.run, self.source)):
            assert len(current) == len(list(self.source.rglob("*.png")))
            for image, split_name in current.items():
                assert self.known_splits.setdefault((fold, image), split_name) == split_name

        (winner,), selected = (
            outcome.winners.values(),
            select_cell(Directory.from_address(self.run)),
        )
        recommended = analysis.load(self.run).recommendation().winner
        assert winner["cell"] == selected["cell"] == recommended.row["cell"]
        assert selected["partition"] in {row["partition"] for row in outcome.results}
        labels = [
            row
            for row in read_table_rows(self.run, "samples")
            if row["partition"] == selected["partition"]
        ]
        assert all((self.source / row["label"] / Path(row["path"]).name).exists() for row in labels)
        assert sweeps.load_model(self.run).classes == ("green", "red")


@pytest.mark.parametrize("split", [{}, {"folds": 2}])
def test_grid_keeps_splits_and_a_current_winner_under_any_edits(split):
    machine = seed(0)(type("DatasetEditMachine", (DatasetEditMachine,), {"split": split}))
    limits = settings(max_examples=12, stateful_step_count=12, deadline=None, database=None)
    run_state_machine_as_test(machine, settings=limits)
