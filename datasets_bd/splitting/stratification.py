"""Assign whole groups of images to parts, preserving each class's proportions."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from datasets_bd.options import UNUSED
from datasets_bd.splitting.coverage import cover_classes
from datasets_bd.splitting.label_arrays import list_memberships
from datasets_bd.store.manifest import Rows


def compute_content_ranks(digests: Sequence[bytes], seed: int) -> Rows:
    """A random number for each image, which depends only on its content and the seed."""
    key = seed.to_bytes(4, "big")
    hashes = b"".join(
        hashlib.blake2b(digest, key=key, digest_size=8).digest() for digest in digests
    )
    return np.array(np.frombuffer(hashes, ">u8") >> 1, np.int64)


def assign_stratified_groups(
    labels: Rows, groups: Rows, ranks: Rows, fractions: Sequence[float], pinned: Rows
) -> Rows:
    """Assign each image to a part, as an index into `fractions`.

    Images that have a part in `pinned` keep it, and the other images of their groups get the same.
    The remaining groups of each class are queued by their lowest rank. The last part takes its
    quota from the front of the queue, then the part before it, and part 0 takes the rest. Adding or
    removing an image therefore moves only the groups next to a boundary.

    `labels` are class indices or a 0/1 [images, classes] matrix. A group with several classes is
    queued under its rarest, and counts towards the quotas of all, as in iterative stratification.
    """
    parts = propagate_to_groups(pinned, groups)
    rows, strata = _list_strata(labels)
    totals = Counter(strata.tolist())
    filled = Counter(zip(strata.tolist(), parts[rows].tolist(), strict=True))
    members: dict[int, Counter[int]] = defaultdict(Counter)
    for index in np.lexsort((groups[rows], ranks[rows])):
        if parts[rows[index]] == UNUSED:
            members[int(groups[rows[index]])][int(strata[index])] += 1

    rarest_first = sorted(totals, key=lambda label: (totals[label], label))
    rarity = {label: position for position, label in enumerate(rarest_first)}
    queues: dict[int, list[int]] = defaultdict(list)
    for group, counts in members.items():
        queues[min(counts, key=rarity.__getitem__)].append(group)

    part_by_group: dict[int, int] = {}
    for label in sorted(queues, key=rarity.__getitem__):
        sizes = {group: members[group][label] for group in queues[label]}
        current_counts = [filled[label, part] for part in range(len(fractions))]
        # Classes start at different folds, so that their remainders do not accumulate in one.
        first_part = label * len(fractions) // (max(totals) + 1) if len(set(fractions)) == 1 else 0
        quotas = _compute_quotas(totals[label], fractions, first_part)
        for group, part in _fill_quotas(sizes, current_counts, quotas, first_part).items():
            part_by_group[group] = part
            filled.update({(member, part): count for member, count in members[group].items()})
    if labels.ndim == 2:
        cover_classes(part_by_group, members, filled, labels.shape[1], fractions)
    assigned = np.array([part_by_group.get(group, UNUSED) for group in groups.tolist()], np.int64)
    return np.where(parts == UNUSED, assigned, parts)


def _list_strata(labels: Rows) -> tuple[Rows, Rows]:
    """Like `list_memberships`, but the images with no class form one more stratum."""
    if labels.ndim == 2:
        labels = np.column_stack([labels, ~labels.any(axis=1)])
    return list_memberships(labels)


def compute_group_maxima(parts: Rows, groups: Rows) -> Rows:
    """For each image, the highest part that any image of its group has."""
    highest = np.full(groups.max(initial=0) + 1, UNUSED)
    np.maximum.at(highest, groups, parts)
    return np.asarray(highest[groups], np.int64)


def propagate_to_groups(pinned: Rows, groups: Rows) -> Rows:
    """Return `pinned`, with each unassigned image given the highest part of its group, if any."""
    return np.where(pinned == UNUSED, compute_group_maxima(pinned, groups), pinned)


def _compute_quotas(total: int, fractions: Sequence[float], first_part: int) -> list[int]:
    """Divide `total` by the Sainte-Laguë rule, under which no quota falls as the total grows."""
    order = np.roll(np.arange(len(fractions)), -first_part)
    priorities = (np.arange(total)[:, None] + 0.5) / np.array(fractions)[order]
    selected = order[
        np.argsort(priorities.round(9), axis=None, kind="stable")[:total] % len(fractions)
    ]
    return [int(count) for count in np.bincount(selected, minlength=len(fractions))]


def _fill_quotas(
    sizes: dict[int, int], counts: list[int], quotas: list[int], first_part: int
) -> dict[int, int]:
    """Assign the queued groups of one class. If there are too few, `first_part` has priority."""
    queue, part_by_group = dict(sizes), {}
    order = [(first_part + step) % len(quotas) for step in range(len(quotas))]
    empty_parts = [part for part in order if not counts[part]][: len(queue)]
    deficit = 0  # one part's deviation from its quota carries over to the next
    for part in reversed(order[1:]):
        is_empty = part in empty_parts
        empty_parts = [other for other in empty_parts if other != part]
        deficit += max(0, quotas[part] - counts[part])
        selected: list[int] = []
        for group, size in queue.items():
            if deficit <= 0 or len(queue) - len(selected) <= len(empty_parts):
                break
            if size < 2 * deficit:  # it brings the part nearer to its quota
                deficit -= size
                selected.append(group)
        if is_empty and not selected:
            selected.append(min(queue, key=queue.__getitem__))
        for group in selected:
            part_by_group[group] = part
            del queue[group]
    return part_by_group | dict.fromkeys(queue, first_part)


def select_nested_subset(labels: Rows, groups: Rows, fraction: float, seed: int) -> Rows:
    """Positions of about `fraction` of each class, and at least one image of each.

    A larger fraction holds every smaller one. Each class is a queue of shuffled groups, which is
    cut between two groups unless that would miss the count by over a quarter. With a matrix of
    `labels`, each group is queued under its rarest class.
    """
    # RandomState is the generator whose stream NumPy promises never to change.
    shuffled = np.random.RandomState(seed).permutation(np.unique(groups))
    rank = {group: i for i, group in enumerate(shuffled.tolist())}
    ranks = np.array([rank[group] for group in groups.tolist()])
    selected_rows = []
    if labels.ndim == 2:
        # A class that always occurs with a rarer one has no queue, so its first image is added.
        order = np.argsort(ranks, kind="stable")
        selected_rows.append(order[labels[order].argmax(axis=0)[labels.any(axis=0)]])
        labels = _rank_rarest_strata(labels, groups)
    for label in np.unique(labels):
        queue = np.flatnonzero(labels == label)
        queue = queue[np.argsort(ranks[queue], kind="stable")]
        target_count = max(1, round(fraction * len(queue)))
        cuts = np.append(np.flatnonzero(np.diff(ranks[queue])) + 1, len(queue))
        cut = cuts[np.searchsorted(cuts, target_count)]
        selected_rows.append(queue[: min(cut, target_count + max(target_count // 4, 2))])
    return np.unique(np.concatenate(selected_rows))


def _rank_rarest_strata(labels: Rows, groups: Rows) -> Rows:
    """For each image, the rank by size of the smallest stratum in its group."""
    rows, strata = _list_strata(labels)
    stratum_ranks = np.argsort(np.argsort(np.bincount(strata), kind="stable"))
    lowest = np.full(groups.max() + 1, len(stratum_ranks))
    np.minimum.at(lowest, groups[rows], stratum_ranks[strata])
    return np.asarray(lowest[groups], np.int64)
