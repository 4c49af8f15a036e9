"""What every layout reader returns."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from datasets_bd.errors import format_truncated_list
from datasets_bd.options import UNUSED, TaskKind
from datasets_bd.sources.file import SourceFile
from datasets_bd.store.label_text import list_classes
from datasets_bd.store.manifest import GroupColumns


@dataclass(frozen=True, slots=True)
class LabelledImage:
    file: SourceFile
    label: str
    """Its class, or in a multi-label listing its classes as `join_classes` writes them."""
    source_split: int = UNUSED
    """The split that the source puts it in."""
    group: str | None = None
    """The group that the user's table puts it in."""
    derived: bool = False
    source_label: str | None = None
    """The label that the source gives it, if the user has corrected that."""
    identifiers: tuple[str, ...] = ()
    """Its ids in the user's table, such as `person:p 3`. They are comparable between sources."""


@dataclass
class ImageListing:
    items: list[LabelledImage] = field(default_factory=list)
    read_as: str = "class folders"
    """How the source was read, to follow "Read as"."""
    task_kind: TaskKind = "multiclass"
    has_box_labels: bool = False
    """Labels come from boxes, so a cropped duplicate may legitimately have another label."""
    positive: str | None = None
    """The class name that `--positive` refers to, if it was given as a class id."""
    label_columns: list[str] = field(default_factory=list)
    """The keys of the table's columns that the labels come from."""
    group_columns: GroupColumns = field(default_factory=GroupColumns)
    matched_exclude_patterns: set[str] = field(default_factory=set)
    """The patterns of `--exclude` that matched a label."""
    skipped: dict[str, list[str]] = field(default_factory=dict)
    """The names of the skipped files and rows, by reason."""
    notes: list[str] = field(default_factory=list)
    disagreements: dict[str, str] = field(default_factory=dict)
    """The votes for each image whose annotators disagree, such as `moss 2, fern 1`, by its path."""

    def get_classes(self) -> set[str]:
        return set(list_classes((item.label for item in self.items), self.task_kind))

    def record_skipped(self, reason: str, names: Iterable[str]) -> None:
        if skipped_names := list(names):
            self.skipped.setdefault(reason, []).extend(skipped_names)

    def restore_items(self, items: list[LabelledImage]) -> None:
        """Add `items`, which were skipped earlier and now have a label."""
        self.items += items
        paths = {item.file.path for item in items}
        previous, self.skipped = self.skipped, {}
        for reason, names in previous.items():
            self.record_skipped(reason, (name for name in names if name not in paths))

    def count_skipped(self) -> dict[str, int]:
        return {reason: len(names) for reason, names in self.skipped.items()}

    def format_notes(self) -> list[str]:
        """Return one sentence per skip reason, followed by `notes`."""
        return [
            f"Left out {reason} ({len(names):,}): "
            f"{format_truncated_list(sorted(names), 10 if names[50:] else 50)}."
            for reason, names in self.skipped.items()
        ] + self.notes
