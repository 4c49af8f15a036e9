"""The elements of an XML file, streamed."""

from collections.abc import Iterator
from contextlib import contextmanager
from xml.etree.ElementTree import Element, ParseError

from defusedxml.ElementTree import iterparse

from datasets_bd.errors import DataError, OptionError
from datasets_bd.sources.exclusion import escape_patterns
from datasets_bd.sources.file import READ_ERRORS, SourceFile

MAX_DEPTH = 32


def iter_elements(file: SourceFile, max_bytes: int) -> Iterator[tuple[list[str], Element]]:
    """Yield each complete element, with its tag and its ancestors' tags below the root.

    A file that declares an entity is refused. Call this within `report_xml_errors`.
    """
    if file.size > max_bytes:
        raise ValueError(f"it is over the limit of {max_bytes // 10**6:,} MB")
    tags: list[str] = []
    with file.open() as stream:
        for event, element in iterparse(stream, ("start", "end")):
            if event == "start":
                tags.append(element.tag.rpartition("}")[2])
                if len(tags) > MAX_DEPTH:
                    raise ValueError(f"it is nested over {MAX_DEPTH} levels deep")
                continue
            yield tags[1:], element
            if len(tags) == 2:
                element.clear()
            tags.pop()


@contextmanager
def report_xml_errors(file: SourceFile) -> Iterator[None]:
    """Turn a parser's error, or a ValueError that gives a cause, into one that names `file`."""
    try:
        yield
    except DataError:
        raise
    except (ParseError, ValueError, LookupError, *READ_ERRORS) as error:
        raise OptionError(
            f"Cannot read {file.path}: {error}. Correct it, or leave it out:",
            exclude=escape_patterns(file.path),
        ) from error
