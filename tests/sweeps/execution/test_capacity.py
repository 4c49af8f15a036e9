import pytest

from sweeps import SweepError
from sweeps.execution import capacity
from trainables.specs.cell import ResourceAllocation


def test_cluster_capacity_times_out_if_no_node_can_fit_a_request(monkeypatch):
    nodes = [{"Alive": True, "Resources": {"CPU": cpus, "memory": 10}} for cpus in (2, 2, 4)]
    monkeypatch.setattr("ray.nodes", lambda: nodes)
    monkeypatch.setattr(capacity, "_REFRESH_SECONDS", 0)
    monkeypatch.setattr(capacity, "_NODE_TIMEOUT_SECONDS", 0)
    cluster, large = capacity.ClusterCapacity(), ResourceAllocation(gpu=0, cpu=4, memory_bytes=5)
    cluster.refresh_resources(pending=large)
    assert [cluster.can_fit([large] * n) for n in (2, 3)] == [True, False]
    nodes[2]["Alive"] = False
    with pytest.raises(SweepError, match="No remaining node"):
        cluster.refresh_resources(pending=large)
