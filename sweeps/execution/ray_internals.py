"""Every use of Ray's private API. Ray is pinned to the releases that these were tested with."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache
from typing import Any

import ray
from ray._private import node, ray_constants, services, utils, worker
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

_DISABLED_START_METHODS = ("start_api_server", "start_monitor", "start_log_monitor")


@contextmanager
def isolate_head_node() -> Iterator[None]:
    """Make `ray.init` start a head node that binds to loopback and contacts no other host.

    Ray's API server queries cloud metadata addresses, and no option disables that. Tune needs
    neither it nor the two monitors, and each takes a second to start.
    """
    with ExitStack() as stack:
        stack.enter_context(patch_attribute(ray_constants, "ENABLE_RAY_CLUSTER", False))
        for method_name in _DISABLED_START_METHODS:
            stack.enter_context(patch_attribute(node.Node, method_name, _do_nothing))
        yield


@contextmanager
def prestart_one_worker() -> Iterator[None]:
    """Make `ray.init` start one worker, and not one for each core."""
    start_process = services.start_ray_process

    def start_with_one_worker(command: list[str], kind: str, **options: Any) -> Any:
        if kind == ray_constants.PROCESS_TYPE_RAYLET:
            command = [*command, "--num_prestart_python_workers=1"]  # the last value counts
        return start_process(command, kind, **options)

    with patch_attribute(services, "start_ray_process", start_with_one_worker):
        yield


@contextmanager
def disable_actor_runtime_env() -> Iterator[None]:
    """Let a trial use a worker that has already started.

    Tune's actors request some environment variables, and Ray starts a new worker for any such
    request. The workers of the embedded Ray inherit those variables anyway.
    """
    from ray.tune.execution.class_cache import _ActorClassCache

    with patch_attribute(_ActorClassCache, "get", staticmethod(cache(ray.remote))):
        yield


def get_head_options(memory: int, temp_directory: str) -> dict[str, Any]:
    """Return the private arguments of `ray.init`: allocatable memory and temporary directory."""
    return {"_memory": memory, "_temp_dir": temp_directory}


@contextmanager
def suppress_worker_messages() -> Iterator[None]:
    """Suppress Ray's long messages about a lost worker, which ignore `log_to_driver`."""
    with patch_attribute(worker, "print_to_stdstream", _do_nothing):
        yield


def reset_token_cache() -> None:
    """Ray caches its authentication token, and the next cluster may have another."""
    AuthenticationTokenLoader.instance().reset_cache()


def hide_command_line() -> AbstractContextManager[None]:
    """Ray stores the driver's command line with its job, and a URI in it may hold credentials."""
    return patch_attribute(utils, "get_entrypoint_name", lambda: "bdsweep")


def kill_worker(trial: Any) -> None:
    """Tune's own ways to stop a trial all wait for its current step to return."""
    ray.kill(trial.temporary_state.ray_actor)


@contextmanager
def patch_attribute(owner: object, name: str, value: object) -> Iterator[None]:
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


def _do_nothing(*_: object, **__: object) -> None:
    pass
