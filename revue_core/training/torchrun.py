"""Run a training function in this process, or under torchrun on several processes and machines.

This module is also the entry point of torchrun's workers. They exchange the inputs and the result
with the caller as artefact files.
"""

import dataclasses
import logging
import os
import pkgutil
import shlex
import socket
import subprocess
import sys
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import get_type_hints

import polars as pl
import psutil
import torch.distributed as dist

from revue_core.common.errors import RevueError, SettingsError
from revue_core.common.logs import log
from revue_core.common.serialization import load_artefact, save_artefact
from revue_core.common.temporary import create_temporary_directory
from revue_core.features.interaction_dataset import InteractionDataset
from revue_core.features.listing_features import ListingFeatures
from revue_core.training.settings import ComputeSettings

POLL_INTERVAL_SECONDS = 0.1


@dataclasses.dataclass(frozen=True, repr=False)
class _WorkerContext:
    features: ListingFeatures
    stays: pl.DataFrame
    events: pl.DataFrame
    cross_market_stays: pl.DataFrame
    compute: ComputeSettings


def run_training[Job, Result](
    train: Callable[[InteractionDataset, Job, ComputeSettings], Result],
    dataset: InteractionDataset,
    job: Job,
    compute: ComputeSettings,
) -> Result:
    """Call `train(dataset, job, compute)` on the processes and nodes that `compute` specifies.

    Args:
        train: A module-level function. Its parameter `job` and its return value must be annotated
            with classes that `save_artefact` supports.
        dataset: The training data.
        job: The remaining inputs of `train`.
        compute: With one process and no other nodes, `train` runs in this process.
    """
    if compute.processes == 1 and not compute.other_nodes:
        return train(dataset, job, compute)
    with create_temporary_directory(compute.shared_folder) as job_directory:
        context = _WorkerContext(
            dataset.features, dataset.stays, dataset.events, dataset.cross_market_stays, compute
        )
        save_artefact(context, job_directory / "context")
        save_artefact(job, job_directory / "job")
        function_path = f"{train.__module__}:{train.__name__}"
        worker_arguments = ["--module", __name__, function_path, str(job_directory)]
        commands = [[*command, *worker_arguments] for command in _build_torchrun_commands(compute)]
        if not _run_nodes(commands):
            raise RevueError(_read_failure_message(job_directory))
        return load_artefact(get_type_hints(train)["return"], job_directory / "result")


def find_gloo_interface(compute: ComputeSettings) -> str | None:
    """Return the network interface through which this node routes to the rendezvous.

    By default gloo binds to the address of the host name, which other nodes often cannot reach.
    """
    host, _, port = _get_rendezvous_endpoint(compute).rpartition(":")
    endpoints = socket.getaddrinfo(host.strip("[]"), int(port) or 1, type=socket.SOCK_DGRAM)
    family, *_, endpoint_address = endpoints[0]
    with socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect(endpoint_address)  # On a UDP socket this only looks up the route.
        local_address = probe.getsockname()[0]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(entry.address == local_address for entry in addresses):
            return interface
    return None


def _get_rendezvous_endpoint(compute: ComputeSettings) -> str:
    return str(compute.rendezvous) if compute.other_nodes else "127.0.0.1:0"


def _build_torchrun_commands(compute: ComputeSettings) -> list[list[str]]:
    """Return a command for this machine, which hosts the rendezvous, and one per other node."""
    endpoint = _get_rendezvous_endpoint(compute)
    host = endpoint.rpartition(":")[0]
    torchrun = [
        *(sys.executable, "-m", "torch.distributed.run"),
        f"--nnodes={1 + len(compute.other_nodes)}",
        f"--nproc-per-node={compute.processes}",
        "--rdzv-backend=c10d",
        f"--rdzv-endpoint={endpoint}",
        f"--rdzv-id={uuid.uuid4().hex}",
    ]
    local_command = [*torchrun, "--rdzv-conf=is_host=1", f"--local-addr={host}"]
    remote_commands = [
        [*shlex.split(launcher), *torchrun, "--rdzv-conf=is_host=0"]
        for launcher in compute.other_nodes
    ]
    return [local_command, *remote_commands]


def _run_nodes(commands: list[list[str]]) -> bool:
    """Run `commands` concurrently, and return whether all succeed.

    When one fails the others are terminated, because they would block waiting for it.
    """
    processes: list[subprocess.Popen[bytes]] = []
    try:
        for command in commands:
            # Descriptor 2 is standard error: standard output is reserved for results.
            processes.append(subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=2))
        while True:
            exit_codes = [process.poll() for process in processes]
            if any(exit_codes):
                return False
            if None not in exit_codes:
                return True
            time.sleep(POLL_INTERVAL_SECONDS)
    except OSError as error:
        raise SettingsError(
            f"Cannot start a training node: {error}. Check compute.other_nodes."
        ) from error
    finally:
        for process in processes:
            process.terminate()
            process.wait()


def _read_failure_message(job_directory: Path) -> str:
    messages = [path.read_text(encoding="utf-8") for path in job_directory.glob("failure-*.txt")]
    return messages[0] if messages else "Training under torchrun failed; its output is above."


def _run_worker(function_path: str, job_directory: Path) -> None:
    train = pkgutil.resolve_name(function_path)
    context = load_artefact(_WorkerContext, job_directory / "context")
    job = load_artefact(get_type_hints(train)["job"], job_directory / "job")
    if interface := find_gloo_interface(context.compute):
        # torch reads this only from the environment. It differs by node, so each worker sets it.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    if rank == 0:
        log.addHandler(logging.StreamHandler())
        log.setLevel(logging.INFO)
    dataset = InteractionDataset(
        context.features, context.stays, context.events, context.cross_market_stays
    )
    try:
        result = train(dataset, job, context.compute)
    except RevueError as error:
        (job_directory / f"failure-{rank}.txt").write_text(str(error), encoding="utf-8")
        sys.exit(1)
    # If the caller was killed and its directory has been deleted, saving would recreate it.
    if rank == 0 and job_directory.exists():
        save_artefact(result, job_directory / "result")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    _run_worker(sys.argv[1], Path(sys.argv[2]))
