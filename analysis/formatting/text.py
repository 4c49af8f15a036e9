"""Format counts, lists, differences and goals for use in a sentence."""

from collections.abc import Sequence

from analysis.ranking.names import METRIC_NAMES
from analysis.ranking.rule import Goal


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_list(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def format_truncated_list(items: Sequence[str], max_count: int) -> str:
    """Like `format_list`, but the last of at most `max_count` items counts those left out."""
    if len(items) > max_count:
        items = [*items[: max_count - 1], f"{len(items) - max_count + 1} more"]
    return format_list(items)


def capitalize_first(text: str) -> str:
    """Capitalize the first character. Unlike `str.capitalize`, keep the "F1" of "macro F1"."""
    return text[:1].upper() + text[1:]


def format_points(difference: float) -> str:
    """Format a difference of two scores as signed percentage points."""
    return f"{100 * difference:+z.1f}".replace("-", "−")


def describe_ranking_metric(goal: Goal) -> str:
    """Return the name of the ranking metric, such as "validation macro F1"."""
    return ("" if goal.is_cross_validated else "validation ") + METRIC_NAMES[goal.metric]


def describe_ranking_rule(goal: Goal) -> str:
    """Return the name of the ranking metric, followed by the limits if there are any."""
    return describe_ranking_metric(goal) + (
        f", among those with {describe_limits(goal)}" if goal.limits else ""
    )


def describe_limits(goal: Goal) -> str:
    """Return text such as "at most 500,000 parameters", or "" if `goal` has no limits."""
    units = {"parameters": "{:,} parameters", "latency_ms": "{:g} ms of latency"}
    parts = [units[column].format(limit) for column, limit in goal.limits.items()]
    return f"at most {format_list(parts)}" if parts else ""
