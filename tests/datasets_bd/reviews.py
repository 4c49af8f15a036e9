"""Apply a review to a dataset, as `data correct` does."""

from datasets_bd import open_dataset
from datasets_bd.label_review.apply import apply_decisions
from datasets_bd.label_review.decisions import ReviewRow
from tests.datasets_bd.files import get_labels_by_path


def open_small_dataset(source, **options):
    return open_dataset(source, image_size=8, **options)


def get_labels(source, **options):
    return get_labels_by_path(open_small_dataset(source, **options))


def make_rows(decisions):
    return [ReviewRow("review", "", path, "", "", decision) for path, decision in decisions.items()]


def apply_review(source, decisions, undo=False, **options):
    return apply_decisions(
        open_small_dataset(source, **options), decisions and make_rows(decisions), undo
    )
