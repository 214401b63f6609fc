"""Connecting to the user's Ray cluster, or starting a private one for the length of a command."""

import contextlib
import gc
import logging
import os
import secrets
import socket
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import urlsplit

from data_prep.errors import UserError
from data_prep.parallel import Mapper, core_count, run_ahead
from orchestrator.compute import ray_internals
from orchestrator.compute.cluster import LOOPBACK, cluster_address, daemon_environment, loopback_only
from wsl_models.methods import own
from wsl_models.runtime.process import claim_process

OBJECT_STORE_BYTES = 200_000_000
"""Data goes through the workspace, and not through Ray's object store."""


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def require_listening(address: str, setting: str) -> None:
    """Ray would go on trying for minutes."""
    parts = urlsplit(address if "://" in address else f"//{address}")
    try:
        if parts.port:
            socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except OSError, ValueError:
        raise UserError(f"No Ray cluster answers at {address}. Start it, or correct or unset {setting}.") from None


def prepare_for(address: str | None) -> None:
    """Before Ray is imported. With a cluster on loopback, it must not look for this machine's network address."""
    if address is None or address.removeprefix("http://").startswith((f"{LOOPBACK}:", "localhost:")):
        os.environ.update(loopback_only())
        ray_internals.keep_to_loopback()


def _usable_gpus() -> list[str]:
    """As CUDA_VISIBLE_DEVICES names them. Ray would count those that torch cannot run on too."""
    from wsl_models.runtime.devices import find_gpus

    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible.split(",")[number] if visible else str(number) for number in find_gpus().usable]


@contextlib.contextmanager
def connected(min_cpus: int = 1) -> Iterator[None]:
    address = cluster_address()
    if address and "://" in address:
        raise UserError("RAY_ADDRESS must be the head's HOST:PORT. To run from outside a cluster, use `wslab submit`.")
    prepare_for(address)
    if address is None:
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.5")
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", "30")  # `workers` then goes back to the queue.
    import ray

    if ray.is_initialized():
        yield
        return
    options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
    code, variables = own.in_use()
    if address:
        if code and "RAY_JOB_CONFIG_JSON_ENV_VAR" not in os.environ:  # A job's workers have the code that came with it.
            options["runtime_env"] = {"py_modules": code, "excludes": ["__pycache__"], "env_vars": variables}
        require_listening(address, "RAY_ADDRESS")
        try:
            ray.init(address, **options)
        except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
            raise UserError(
                f"Cannot join the Ray cluster at {address} ({type(error).__name__}). "
                "Check RAY_ADDRESS and the Ray token, or unset RAY_ADDRESS to run on this machine."
            ) from None
    else:
        # Ray knows a container's share of the cores, but not which cores this process may use.
        gpus = _usable_gpus()
        if code:
            folders = [*map(os.path.dirname, code), os.environ.get("PYTHONPATH")]
            variables["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        with environment(daemon_environment() | variables | {"CUDA_VISIBLE_DEVICES": ",".join(gpus)}):
            ray.init(
                "local",
                num_cpus=None if min_cpus <= core_count() == os.cpu_count() else max(min_cpus, core_count()),
                num_gpus=len(gpus),
                include_dashboard=False,
                object_store_memory=OBJECT_STORE_BYTES,
                **ray_internals.init_options(LOOPBACK),
                **options,
            )
    try:
        yield
    finally:
        _shut_down()


def _shut_down() -> None:
    """Ray ends the process if another thread collects one of its references meanwhile."""
    import ray

    with contextlib.ExitStack() as restore:
        if gc.isenabled():
            gc.disable()
            restore.callback(gc.enable)
        ray.shutdown()


def task_mapper(at_once: int, **options: Any) -> Mapper:
    """`map` as Ray tasks with these options, where the cluster can run so many `at_once`."""
    import ray

    # With no limit on calls, a process keeps its model from one task to the next, on a GPU too.
    call = ray.remote(max_calls=0)(_call).options(**options)

    def fetch(reference: Any) -> Any:
        try:
            return ray.get(reference)
        except ray.exceptions.RayTaskError as error:
            raise error.cause from error

    def mapper(function: Callable[[Any], Any], tasks: Iterable[Any]) -> Iterator[Any]:
        return map(fetch, run_ahead((call.remote(function, task) for task in tasks), 2 * max(at_once, 2)))

    return mapper


def _call(function: Callable[[Any], Any], task: Any) -> Any:
    claim_process()
    return function(task)
