import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps import Compute, SweepError
from sweeps.planning.allocation import ResourceAllocator
from sweeps.planning.demand import GB, ResourceDemand
from sweeps.planning.machines import Machine
from trainables.devices.gpus import GpuDevice
from trainables.specs.cell import Cell
from trainables.specs.model import resolve_model
from trainables.specs.recipe import Recipe


def make_gpus(count, gb, **options):
    return (GpuDevice("test GPU", gb * GB, **options),) * count


def make_demand(cost=1, memory=GB, images=0):
    return ResourceDemand(cost, memory, images, weights_bytes=0, checkpoint_bytes=0)


def test_allocator_gives_several_cores_only_to_a_cell_that_would_leave_cores_idle():
    allocator = ResourceAllocator([Machine("laptop", 2, 16 * GB)], Compute(), 3, [7000, 1500, 1500])
    assert [
        allocator.allocate_resources("", make_demand(cost)).threads for cost in (7000, 1500)
    ] == [2, 1]


@pytest.mark.parametrize(
    ("costs", "threads"), [([70, 15, 15], 2), ([40, 30, 30], 1), ([4, 3, 2], 2)]
)
def test_allocator_uses_one_allocation_size_for_a_short_sweep(costs, threads):
    allocator = ResourceAllocator([Machine("laptop", 2, 16 * GB)], Compute(), 3, costs)
    assert {allocator.allocate_resources("", make_demand(cost)).threads for cost in costs} == {
        threads
    }


def test_allocator_gives_all_cores_to_a_cell_that_needs_all_memory():
    allocator = ResourceAllocator([Machine("laptop", 8, 7 * GB)], Compute(), cell_count=25)
    allocation = allocator.allocate_resources("", make_demand(memory=5 * GB))
    assert (allocation.threads, allocation.memory_bytes) == (8, 7 * GB)


def test_allocator_rejects_a_request_that_no_node_can_fit():
    nodes = [Machine("small", 2, 4 * GB), Machine("big", 4, 8 * GB)]
    with pytest.raises(SweepError, match="big, the largest machine"):
        ResourceAllocator(nodes, Compute(), 1).allocate_resources("", make_demand(memory=20 * GB))
    with pytest.raises(SweepError, match="big has 4 cores"):
        ResourceAllocator(nodes, Compute(threads=5), 1).allocate_resources("", make_demand())


@settings(derandomize=True, deadline=None, database=None)
@given(
    cpus=st.integers(1, 64),
    gpus=st.integers(1, 8),
    cells=st.integers(1, 200),
    gpu_gb=st.integers(12, 80),
    required_gb=st.integers(1, 10),
)
def test_allocator_reaches_every_gpu_under_best_fit_packing(cpus, gpus, cells, gpu_gb, required_gb):
    machine = Machine("node", cpus, 128 * GB, make_gpus(gpus, gpu_gb))
    allocation = ResourceAllocator([machine], Compute(), cells).allocate_resources(
        "", make_demand(memory=required_gb * GB)
    )
    per_gpu = 1 / allocation.gpu
    concurrency = min(
        cells, int(cpus / allocation.cpu + 1e-9), machine.memory // allocation.memory_bytes
    )
    assert per_gpu in (1, 2, 4, 8)
    assert allocation.gpu * gpu_gb >= required_gb
    assert concurrency >= min(cells, gpus * per_gpu)
    assert concurrency > (min(gpus, cells) - 1) * per_gpu


def test_allocator_keeps_images_on_the_gpu_only_if_they_fit():
    allocator = ResourceAllocator(
        [Machine("node", 8, 64 * GB, make_gpus(1, 16))], Compute(cells_per_gpu=3), 25
    )
    allocation = allocator.allocate_resources("", make_demand())
    assert allocation.gpu == 0.3333
    assert [
        allocator.can_keep_images_on_gpu(allocation, make_demand(images=n * GB)) for n in (2, 4)
    ] == [True, False]


def test_allocator_requests_the_largest_gpu_when_needed():
    nodes = [
        Machine("a", 8, 64 * GB, make_gpus(1, 16), "T4"),
        Machine("b", 8, 64 * GB, make_gpus(1, 80), "A100"),
    ]
    allocator = ResourceAllocator(nodes, Compute(), 25)
    assert [
        allocator.allocate_resources("", make_demand(memory=n * GB)).gpu_resource for n in (4, 30)
    ] == ["", "A100"]


def make_allocator(gpus, compute=None):
    return ResourceAllocator([Machine("node", 16, 128 * GB, gpus)], compute or Compute(), 25)


def test_allocator_gives_an_exclusive_gpu_one_cell():
    assert [
        make_allocator(make_gpus(1, 80, exclusive=x)).allocate_resources("", make_demand()).gpu
        for x in (0, 1)
    ] == [0.125, 1]
    with pytest.raises(SweepError, match="one cell at a time"):
        make_allocator(
            make_gpus(1, 80, exclusive=True), Compute(cells_per_gpu=2)
        ).allocate_resources("", make_demand())


@pytest.mark.parametrize(("cuda_graph", "memory_bytes"), [(False, 3 * GB), (None, 3 * GB // 2)])
def test_allocator_divides_only_free_gpu_memory(cuda_graph, memory_bytes):
    allocator = make_allocator(make_gpus(1, 80, used_bytes=70 * GB), Compute(cuda_graph=cuda_graph))
    allocation = allocator.allocate_resources("", make_demand(memory=memory_bytes))
    assert (allocation.gpu, allocation.gpu_memory_fraction * 80) == (0.5, 5)
    with pytest.raises(SweepError, match="busy GPU"):
        make_allocator(make_gpus(1, 80, used_bytes=80 * GB)).allocate_resources("", make_demand())


@pytest.mark.parametrize(
    ("requested", "spec", "memory_gb", "expected"),
    [
        (None, "custom", 2, True),
        (None, "custom", 10, False),
        (None, "user", 2, False),
        (True, "user", 2, True),
        (False, "custom", 2, False),
    ],
)
def test_uses_graph_by_default_if_it_fits(networks_file, requested, spec, memory_gb, expected):
    allocator, needs = (
        make_allocator(make_gpus(1, 16), Compute(cuda_graph=requested)),
        make_demand(1, memory_gb * GB),
    )
    cell = Cell(
        resolve_model(f"{networks_file}:tiny" if spec == "user" else spec), Recipe(), 0, "", ()
    )
    assert allocator.uses_graph(cell, allocator.allocate_resources("", needs), needs) == expected


def test_allocator_counts_the_cuda_graph_pool():
    eager, graphed = (
        make_allocator(make_gpus(1, 16), Compute(cuda_graph=graph)) for graph in (False, True)
    )
    assert [
        allocator.allocate_resources("", make_demand(memory=2 * GB)).gpu
        for allocator in (eager, graphed)
    ] == [0.25, 0.5]
