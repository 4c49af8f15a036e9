"""The private parts of Ray that sweeps/execution/ray_internals.py relies on."""

import inspect
from importlib import import_module
from pathlib import Path

import pytest

import sweeps

EXPECTED_SNIPPETS = [
    ("ray._private.node", "Node.start_head_processes", "self.start_api_server("),
    ("ray._private.node", "Node.start_head_processes", "self.start_monitor("),
    ("ray._private.node", "Node.start_ray_processes", "self.start_log_monitor("),
    ("ray._private.services", "", "ray_constants.ENABLE_RAY_CLUSTER"),
    ("ray._private.services", "start_raylet", "--num_prestart_python_workers="),
    ("ray.tune.execution.class_cache", "_ActorClassCache.get", "ray.remote(runtime_env="),
    ("ray._private.worker", "init", '"_memory"'),
    ("ray._private.worker", "init", '"_temp_dir"'),
    ("ray._private.worker", "listen_error_messages", "print_to_stdstream("),
    ("ray.tune.experiment.trial", "Trial.set_ray_actor", "self.temporary_state.ray_actor ="),
]


@pytest.mark.parametrize(("module", "name", "use"), EXPECTED_SNIPPETS)
def test_ray_source_contains_the_private_api_in_use(module, name, use):
    target = import_module(module)
    for part in filter(None, name.split(".")):
        target = getattr(target, part, None)
    message = (
        f"{module}.{name} no longer has {use}. Review ray_internals.py before raising Ray's bound."
    )
    assert target, message
    assert use in inspect.getsource(target), message


def test_ray_private_api_is_used_only_in_ray_internals():
    root = Path(sweeps.__file__).parents[1]
    sources = [
        path for package in ("sweeps", "trainables") for path in (root / package).rglob("*.py")
    ]
    users = {path.name for path in sources if "ray._" in path.read_text()}
    assert users == {"ray_internals.py"}
    assert not [path for path in sources if "unittest" in path.read_text()]
