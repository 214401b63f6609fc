"""The class token's attention to the patches. B batch, H heads, N patches."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor


@contextlib.contextmanager
def outputs_of(module: Any) -> Iterator[list[Tensor]]:
    """Collect them, in this thread alone. A server's threads may share one model."""
    kept, thread = list[Tensor](), threading.get_ident()
    with module.register_forward_hook(lambda *call: kept.append(call[2]) if threading.get_ident() == thread else None):
        yield kept


@contextlib.contextmanager
def class_attention(blocks: Sequence[Any], prefix_tokens: int) -> Iterator[list[Tensor]]:
    """Collect a B, H, N tensor for each block that runs. One row is cheap, so the blocks keep their fused kernel."""
    rows: list[Tensor] = []
    thread = threading.get_ident()  # A server's threads may share one model.

    def watch(attention: Any) -> Any:
        def hook(module: Any, inputs: Any, packed: Tensor) -> None:
            if threading.get_ident() != thread:
                return
            queries, keys, _ = packed.unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
            logits = torch.einsum("bhd,bnhd->bhn", attention.q_norm(queries[:, 0]), attention.k_norm(keys))
            rows.append((logits.float() * attention.scale).softmax(dim=-1)[..., prefix_tokens:])

        return attention.qkv.register_forward_hook(hook)

    with contextlib.ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(watch(block.attn))
        yield rows
