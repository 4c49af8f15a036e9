"""Long computations are generators that yield their progress and return their result."""

from collections.abc import Callable, Generator
from contextlib import closing


def run_to_completion[T](computation: Generator[object, None, T]) -> T:
    while True:
        try:
            next(computation)
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]


def map_progress[A, B, T](
    computation: Generator[A, None, T], convert: Callable[[A], B | None]
) -> Generator[B, None, T]:
    """Convert each yielded value, and drop those that convert to None."""
    with closing(computation):
        while True:
            try:
                converted = convert(next(computation))
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            if converted is not None:
                yield converted
