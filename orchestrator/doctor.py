"""`doctor`: try each thing that a run depends on, and say how to mend what fails."""

import shutil
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from data_prep.errors import UserError
from orchestrator.cluster import cluster_address
from orchestrator.placement import Capacity
from orchestrator.ray_session import connected
from orchestrator.scheduler import Jobs, jobs_address
from orchestrator.sharing import require_shared
from orchestrator.tracking_store import open_store, tracking_uri, without_secrets
from orchestrator.workspace import Workspace

MIN_FREE_BYTES = 1e9


def _ray(workspace: Workspace) -> str:
    address = cluster_address()
    if jobs_address() and (address is None or "://" in address):
        capacity = Capacity.of((node.resources_total, node.labels) for node in Jobs().nodes())
    else:
        with connected():
            capacity = Capacity.of_ray()
            require_shared(workspace)
    where = f"The cluster has {len(capacity.nodes)} node(s)," if jobs_address() else "A private Ray starts, with"
    return f"{where} {capacity.slots('cpu')} CPUs and up to {capacity.gpus} GPUs."


def _gpus() -> str:
    import torch

    if not torch.cuda.is_available():
        if shutil.which("nvidia-smi"):
            raise UserError(
                f"NVIDIA's driver is installed, but torch {torch.__version__} can use no GPU. "
                "Check `nvidia-smi` and CUDA_VISIBLE_DEVICES, and install a torch built for that driver's CUDA."
            )
        return "This machine has none, so what runs here uses the CPU."
    try:
        for number in range(torch.cuda.device_count()):
            torch.ones(1, device=f"cuda:{number}").sum().item()
    except RuntimeError as error:
        raise UserError(f"A GPU fails ({str(error).splitlines()[0]}). Install a torch built for it.") from None
    if not shutil.which("cc"):
        raise UserError("torch.compile needs a C compiler. Install gcc, or set TORCHDYNAMO_DISABLE=1.")
    return f"{torch.cuda.device_count()} of {torch.cuda.get_device_name()}."


def _storage(workspace: Workspace) -> str:
    workspace.create()
    folder = workspace.features / f"doctor-{uuid.uuid4().hex}"
    with folder.lock():
        (folder / "file").write(b"wslab")
        (folder / "file").read(1, 2)
        try:
            with folder.lock(glance=True):
                locks = False
        except UserError:
            locks = True
    folder.delete()
    if not locks:
        raise UserError(f"Locks do not hold on {workspace.root}. Use storage with conditional writes, or file locks.")
    if (free := folder.free_bytes()) < MIN_FREE_BYTES:
        raise UserError(
            f"{workspace.root} has only {free / 1e9:.1f} GB free. Free some space, or use another workspace."
        )
    return f"{workspace.root} can be written, read and locked."


def _mlflow(workspace: Workspace) -> str:
    open_store(workspace)
    return f"{without_secrets(tracking_uri(workspace))} answers."


def _backbone(name: str) -> str:
    import torch

    from wsl_models import backbone

    info, bf16 = backbone.describe(name), backbone.uses_bf16("auto", "cpu")
    backbone.FrozenBackbone(info, torch.device("cpu"), bf16)(
        torch.zeros(1, *[2 * info.patch] * 2, 3, dtype=torch.uint8)
    )
    return f"{info.name} is here and runs, in {'bf16' if bf16 else 'fp32'} on this CPU."


def examine(workspace: Workspace, backbone: str) -> Iterator[dict[str, Any]]:
    checks: dict[str, Callable[[], str]] = {
        "Ray": lambda: _ray(workspace),
        "GPUs": _gpus,
        "Storage": lambda: _storage(workspace),
        "MLflow": lambda: _mlflow(workspace),
        "Backbone": lambda: _backbone(backbone),
    }
    for name, check in checks.items():
        try:
            yield {"check": name, "ok": True, "detail": check()}
        except UserError as error:
            yield {"check": name, "ok": False, "detail": str(error)}
        except OSError as error:
            yield {"check": name, "ok": False, "detail": f"{error}. Check the path and its permissions."}
