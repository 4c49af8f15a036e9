"""Check each node of a cluster before it trains, including nodes that join later."""

import time
import uuid
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import ray
from ray.autoscaler.sdk import request_resources
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from analysis.store.directory import Directory
from datasets_bd import ProgressCallback
from sweeps.errors import SweepError
from sweeps.execution.diagnostics import (
    NodeDiagnostics,
    NodeRequirements,
    collect_diagnostics,
    find_node_problems,
)
from sweeps.planning.machines import Machine
from trainables.artifacts.blobs import Blob

_RESPONSE_TIMEOUT_SECONDS = 60
_JOIN_TIMEOUT_SECONDS = 15 * 60
"""A cloud can take ten minutes to start a GPU node and pull its image."""

Node = dict[str, Any]


@dataclass(frozen=True)
class NodeCheckResult:
    name: str
    diagnostics: NodeDiagnostics | None
    """None if the node did not respond. Its `machine` has the resources that it offers to Ray."""
    problems: list[str]


class PreflightChecker:
    def __init__(self, run: Directory, blobs: Collection[Blob], gpus: int | None) -> None:
        """`gpus` is the number of GPUs that the user requested."""
        self._run, self._gpus = run, gpus
        self._input_sizes = {blob.name: blob.path.stat().st_size for blob in blobs}
        self._checked_node_ids: set[str] = set()

    @contextmanager
    def wait_for_resources(self, progress: ProgressCallback) -> Iterator[None]:
        """Request the minimum resources from the cluster's autoscaler, and wait for them."""
        if not self._describe_missing_resources():
            yield
            return
        bundles = [{"CPU": 1, "GPU": 1}] * self._gpus if self._gpus else [{"CPU": 1}]
        request_resources(bundles=bundles)
        try:
            deadline = time.monotonic() + _JOIN_TIMEOUT_SECONDS
            while missing := self._describe_missing_resources():
                if time.monotonic() > deadline:
                    raise SweepError(
                        f"After {_JOIN_TIMEOUT_SECONDS // 60} minutes, the cluster still lacks "
                        f"{missing}. Start workers, or raise its autoscaler's limit."
                    )
                progress(f"Waiting for {missing} to join the cluster", 0, None)
                time.sleep(0.5)
            yield
        finally:
            request_resources(bundles=[])

    def check_new_nodes(self) -> list[Machine]:
        """Return the nodes that joined since the last call, or raise `SweepError`."""
        nodes = [
            node for node in list_worker_nodes() if node["NodeID"] not in self._checked_node_ids
        ]
        requirements = NodeRequirements(self._run, f"inputs/{uuid.uuid4().hex}", self._input_sizes)
        self._run.write(requirements.test_file, b"")
        try:
            results = check_nodes(nodes, requirements, with_gpus=self._gpus != 0)
        finally:
            self._run.delete(requirements.test_file)
        alive, machines = {node["NodeID"] for node in list_worker_nodes()}, []
        for node, result in zip(nodes, results, strict=True):
            if result.problems and node["NodeID"] in alive:  # ignore a node that has left
                raise SweepError(result.problems[0])
            self._checked_node_ids.add(node["NodeID"])
            if result.diagnostics and not result.problems:
                machines.append(result.diagnostics.machine)
        return machines

    def admit_node(self, node_id: str) -> bool:
        """Check the node if it has just joined, and return whether it was checked now."""
        if is_new := node_id not in self._checked_node_ids:
            self.check_new_nodes()
        return is_new

    def _describe_missing_resources(self) -> str:
        nodes = list_worker_nodes()
        gpus = (self._gpus or 0) - sum(int(node["Resources"].get("GPU", 0)) for node in nodes)
        return f"{gpus} more GPU{'s' * (gpus > 1)}" if gpus > 0 else "" if nodes else "a worker"


def list_worker_nodes() -> list[Node]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU", 0) >= 1]


def check_nodes(
    nodes: Sequence[Node], requirements: NodeRequirements, with_gpus: bool
) -> list[NodeCheckResult]:
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(collect_diagnostics)
    strategies = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
    futures = [
        task.options(scheduling_strategy=strategy).remote(requirements) for strategy in strategies
    ]
    if futures:
        ray.wait(futures, num_returns=len(futures), timeout=_RESPONSE_TIMEOUT_SECONDS)
    return [
        _build_check_result(*pair, requirements, with_gpus)
        for pair in zip(nodes, futures, strict=True)
    ]


def _build_check_result(
    node: Node,
    future: "ray.ObjectRef[NodeDiagnostics]",
    requirements: NodeRequirements,
    with_gpus: bool,
) -> NodeCheckResult:
    name = f"Node {node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
    try:
        diagnostics = ray.get(future, timeout=0.1)
    except ray.exceptions.GetTimeoutError:
        return NodeCheckResult(
            name, None, [f"{name} did not answer in {_RESPONSE_TIMEOUT_SECONDS} s."]
        )
    except ray.exceptions.RayError as error:
        cause = str(error).strip().splitlines()[-1]
        return NodeCheckResult(
            name, None, [f"{name} cannot run bdsweep ({cause}). Install it there."]
        )
    resources = node["Resources"]
    gpus = int(resources.get("GPU", 0)) if with_gpus else 0
    machine = Machine(
        name=name,
        cpu_count=int(resources.get("CPU", 0)),
        memory=int(resources.get("memory", 0)),
        gpu_devices=diagnostics.machine.gpu_devices[:gpus],
        accelerator=next((key for key in resources if key.startswith("accelerator_type:")), ""),
    )
    return NodeCheckResult(
        name,
        replace(diagnostics, machine=machine),
        [*find_node_problems(name, diagnostics, requirements, gpus)],
    )
