"""The only module that starts Ray or connects to a cluster."""

import logging
import os
import secrets
import shutil
import signal
import socket
import sys
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from typing import Any

import psutil

from datasets_bd import get_home_directory
from datasets_bd.system.parallel import get_openmp_environment
from sweeps.errors import SweepError
from sweeps.planning.machines import Machine

_ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_AUTO_INIT": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # with it, Ctrl-C would look like success
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",  # the run directory is the only state
    "TUNE_MAX_PENDING_TRIALS_PG": "1000000",  # the scheduler's queue decides
    "RAY_AIR_NEW_OUTPUT": "0",
}
_EMBEDDED_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray to loopback
    "RAY_worker_niceness": "0",  # at Ray's default of 15, any busy process starves training
    "RAY_AUTH_TOKEN": secrets.token_hex(32),  # or Ray stores one in the home directory
    # Small blocks in these caches keep the large ones between them from merging. Without the
    # caches, a worker that trains VGG-16 needs 0.9 GB less.
    "GLIBC_TUNABLES": "glibc.malloc.tcache_count=0:glibc.malloc.mxfast=0",
}
_OBJECT_STORE_BYTES = 100 * 2**20  # only small results pass through it


def resolve_cluster_address(requested_address: str | None) -> str | None:
    """Return the cluster to use: the requested one, this process's, or that of `ray job submit`."""
    in_job = "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
    return requested_address or ("auto" if in_job or _is_connected() else None)


def _is_connected() -> bool:
    return "ray" in sys.modules and bool(sys.modules["ray"].is_initialized())


@contextmanager
def start_embedded_ray(machine: Machine) -> Iterator[None]:
    """Start a private Ray instance, which listens on loopback and contacts no other host."""
    # Each worker imports these as it starts, and the first does so while Tune is starting here.
    # torchvision imports torch's compiler, which may start CUDA before Ray has assigned a GPU.
    modules = "ray.tune," + ("torch" if machine.gpu_count else "torchvision")
    environment = get_openmp_environment()
    environment |= _EMBEDDED_ENVIRONMENT | {"RAY_preload_python_modules": modules}
    with _configure_quiet_ray(environment) as stack:
        from sweeps.execution import ray_internals

        stack.enter_context(ray_internals.isolate_head_node())
        stack.enter_context(ray_internals.prestart_one_worker())
        session_directory = tempfile.mkdtemp(prefix="bdsweep", dir=get_socket_directory())
        stack.callback(shutil.rmtree, session_directory, ignore_errors=True)
        stack.callback(_kill_session_processes, session_directory)
        # BDSWEEP_HOME is made absolute, because trials change their working directory.
        stack.enter_context(
            _override_environment(
                {"BDSWEEP_RAY": session_directory, "BDSWEEP_HOME": str(get_home_directory())}
            )
        )
        _init_ray(
            stack,
            address="local",
            num_cpus=machine.cpu_count,
            num_gpus=machine.gpu_count,
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            **ray_internals.get_head_options(machine.memory, session_directory),
        )
        _silence_logger(stack, "ray.tune")
        stack.enter_context(ray_internals.disable_actor_runtime_env())
        yield


def get_socket_directory() -> str:
    """Return the parent of Ray's session directory.

    The limit on socket paths leaves it 39 bytes on macOS and 43 on Linux, and TMPDIR is often
    longer. Windows has no such sockets, and no /tmp.
    """
    default_directory = tempfile.gettempdir()
    return (
        default_directory
        if sys.platform == "win32" or len(os.fsencode(default_directory)) <= 23
        else "/tmp"
    )


@contextmanager
def join_cluster(address: str) -> Iterator[None]:
    """Use a running cluster. If this process is connected to one already, it stays connected."""
    if address == "auto" and _is_connected():
        with _configure_quiet_ray({}) as stack:
            _silence_logger(stack, "ray.tune")
            yield
        return
    if address != "auto":
        host, _, port = address.rpartition(":")
        try:  # Ray itself would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=5).close()
        except (OSError, ValueError, OverflowError) as error:
            raise SweepError(
                f"No Ray head answers at {address}. Give the HOST:PORT that `ray start` printed."
            ) from error
    with _configure_quiet_ray({}) as stack:
        from ray.exceptions import AuthenticationError

        _silence_logger(stack, "ray.tune")
        try:
            _init_ray(stack, address=address)
        except AuthenticationError as error:
            raise SweepError(
                "The cluster requires a token. Copy the head's ~/.ray/auth_token to this machine, "
                "or set RAY_AUTH_TOKEN."
            ) from error
        except ConnectionError as error:
            raise SweepError(
                f"Ray at {address} cannot be joined from here. Run this on one of its nodes."
            ) from error
        except RuntimeError as error:  # other versions of Ray or Python
            raise SweepError(" ".join(str(error).split())) from error
        yield


@contextmanager
def _configure_quiet_ray(environment: dict[str, str]) -> Iterator[ExitStack]:
    with ExitStack() as stack:
        stack.enter_context(_override_environment(_ENVIRONMENT | environment))
        stack.enter_context(warnings.catch_warnings())
        warnings.filterwarnings("ignore", module=r"ray\b")
        _silence_logger(stack, "ray")
        from sweeps.execution.ray_internals import suppress_worker_messages

        stack.enter_context(suppress_worker_messages())
        yield stack


def _silence_logger(stack: ExitStack, package: str) -> None:
    """Import `package` first, because the import configures its logger."""
    from sweeps.execution.ray_internals import patch_attribute

    import_module(package)
    logger = logging.getLogger(package)
    stack.enter_context(patch_attribute(logger, "handlers", [logging.NullHandler()]))
    stack.enter_context(patch_attribute(logger, "propagate", False))


@contextmanager
def _override_environment(values: dict[str, str]) -> Iterator[None]:
    original = os.environ.copy()
    os.environ.update(values)
    try:
        yield
    finally:
        for name in os.environ.keys() - original.keys():
            del os.environ[name]
        os.environ.update(original)


def _init_ray(stack: ExitStack, **options: Any) -> None:
    import ray

    from sweeps.execution.ray_internals import hide_command_line, reset_token_cache

    if ray.is_initialized():
        raise SweepError("This process is connected to a Ray. Drop the address to use that one.")
    stack.callback(reset_token_cache)
    stack.callback(ray.shutdown)
    previous_handler = signal.getsignal(signal.SIGTERM)
    try:
        with hide_command_line():
            ray.init(configure_logging=False, log_to_driver=False, **options)
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, previous_handler)  # `ray.init` installs its own handler


def _kill_session_processes(session_directory: str) -> None:
    """A worker in the middle of a long convolution outlives `ray.shutdown`."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if (
                process.pid != os.getpid()
                and process.environ().get("BDSWEEP_RAY") == session_directory
            ):
                process.kill()
