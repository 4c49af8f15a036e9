"""Track the cluster's resources, since nodes join and leave while a sweep runs."""

import time
from collections import Counter
from collections.abc import Mapping, Sequence

import ray

from sweeps.errors import SweepError
from trainables.specs.cell import ResourceAllocation

_REFRESH_SECONDS = 2
_NODE_TIMEOUT_SECONDS = 180
"""How long to wait for a lost node to return, or for an autoscaler to replace it."""


class ClusterCapacity:
    def __init__(self) -> None:
        self._query_nodes()
        self._last_feasible_time = self._last_query_time

    def can_fit(self, allocations: Sequence[ResourceAllocation]) -> bool:
        """Return whether the nodes together have enough resources for `allocations`."""
        return _has_resources(self._total, allocations)

    def refresh_resources(self, pending: ResourceAllocation | None) -> None:
        """Query the nodes, and time out if none can fit `pending`. Ray would wait indefinitely."""
        if time.monotonic() - self._last_query_time < _REFRESH_SECONDS:
            return
        self._query_nodes()
        if pending is None or any(_has_resources(node, [pending]) for node in self._nodes):
            self._last_feasible_time = self._last_query_time
        elif self._last_query_time - self._last_feasible_time > _NODE_TIMEOUT_SECONDS:
            raise SweepError(
                f"No remaining node can provide {pending.resource_request}. "
                "Run the same command again, to continue on the available nodes."
            )

    def _query_nodes(self) -> None:
        self._last_query_time = time.monotonic()
        self._nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        self._total = sum(map(Counter, self._nodes), Counter[str]())


def _has_resources(
    available: Mapping[str, float], allocations: Sequence[ResourceAllocation]
) -> bool:
    required = sum(
        (Counter(allocation.resource_request) for allocation in allocations), Counter[str]()
    )
    return all(amount <= available.get(name, 0) + 1e-6 for name, amount in required.items())
