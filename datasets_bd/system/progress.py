"""Progress reporting for slow calls. The package itself never prints."""

from collections.abc import Callable, Iterable, Iterator

ProgressCallback = Callable[[str, int, int | None], None]
"""Called with a description of the stage, the completed count, and the total if it is known."""


def track_progress[T](
    items: Iterable[T], description: str, total: int, progress: ProgressCallback | None
) -> Iterator[T]:
    """Yield `items` unchanged, calling `progress` about 200 times."""
    step = max(1, total // 200)
    for completed_count, item in enumerate(items, start=1):
        if progress and (completed_count % step == 0 or completed_count == total):
            progress(description, completed_count, total)
        yield item
