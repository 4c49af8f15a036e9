"""Normalize and parse class and split names."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Self

from datasets_bd.options import TEST, TRAIN, VAL
from datasets_bd.sources.file import ARCHIVE_SUFFIX

EVALUATION_WORDS = ("eval", "evaluation")
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trn"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "validate", "validating", "dev"), VAL),
    **dict.fromkeys(("test", "testing", "tst", "holdout", *EVALUATION_WORDS), TEST),
}
_SPLIT_AFFIX = re.compile(r"^\d+|(data|dataset|set|split|images?|imgs?)?\d*$")


class LiteralLabels(str):
    """A table's cell whose format delimits its labels, so they are not split or read as missing.

    Its text is the labels joined by `|`, for the rules that only compare cells.
    """

    names: tuple[str, ...]

    def __new__(cls, names: Iterable[str]) -> Self:
        # JSON can hold a lone surrogate, which cannot be stored.
        stripped_names = (name.encode(errors="replace").decode().strip() for name in names)
        valid_names = tuple(filter(None, stripped_names))
        cell = super().__new__(cls, "|".join(valid_names) or "[]")
        cell.names = valid_names
        return cell


def get_class_key(name: str) -> str:
    """Return `name` without case or separators, in any script.

    Significant separators are kept: `1.5` is not `15`, and `A-` is not `A`.
    """
    folded = unicodedata.normalize("NFKC", name).casefold().strip(" _\t")
    spaced = re.sub(r"(?<=[^\s_.\-–])[\s_.\-–]+(?=[^\s_.\-–])", " ", folded)
    return re.sub(r"(?<!\d) | (?!\d)", "", spaced)


def strip_archive_suffix(name: str) -> str:
    """Return the directory name that an archive's `name` is equivalent to."""
    return ARCHIVE_SUFFIX.sub("", name)


def split_words(name: str) -> list[str]:
    spaced = re.sub(
        r"(?<=[a-z])(?=[A-Z])", " ", unicodedata.normalize("NFKC", strip_archive_suffix(name))
    )
    return re.findall(r"[^\s_.,()\[\]+&–-]+", spaced.casefold())


def parse_split_name(name: str) -> int | None:
    """Return the split in a name such as `valid`, `Training Set`, `seg_test` or `train2017`."""
    stems = {_SPLIT_AFFIX.sub("", word) for word in split_words(name)} & _SPLIT_WORDS.keys()
    # `train_eval` is the training split.
    splits = {_SPLIT_WORDS[stem] for stem in stems.difference(EVALUATION_WORDS) or stems}
    return splits.pop() if len(splits) == 1 else None


def is_split_name(name: str) -> bool:
    """Whether a name is a split and nothing else: `test_images` is, and `test tube` is not."""
    return parse_split_name(name) is not None and not strip_split_words(name)


def strip_split_words(name: str) -> str:
    """Return `name` without its split words: `cats` for `cats_train`."""
    stems = ((word, _SPLIT_AFFIX.sub("", word)) for word in split_words(name))
    return " ".join(word for word, stem in stems if stem and stem not in _SPLIT_WORDS)
