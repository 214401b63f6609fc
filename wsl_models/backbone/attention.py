"""Seeing inside a pass: a layer's outputs, and the class token's attention. B batch, H heads, N patches."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor


def _watching(module: Any, see: Callable[[Tensor], None]) -> Any:
    """In this thread alone, since threads share one model. Nothing else should put a hook on it."""
    thread = threading.get_ident()
    return module.register_forward_hook(lambda *call: see(call[2]) if threading.get_ident() == thread else None)


@contextlib.contextmanager
def outputs_of(module: Any) -> Iterator[list[Tensor]]:
    kept: list[Tensor] = []
    with _watching(module, kept.append):
        yield kept


@contextlib.contextmanager
def class_attention(blocks: Sequence[Any], prefix_tokens: int) -> Iterator[list[Tensor]]:
    """Collect a B, H, N tensor for each block that runs. One row is cheap, so the blocks keep their fused kernel."""
    rows: list[Tensor] = []

    def see(attention: Any, packed: Tensor) -> None:
        queries, keys, _ = packed.unflatten(-1, (3, attention.num_heads, -1)).unbind(2)
        logits = torch.einsum("bhd,bnhd->bhn", attention.q_norm(queries[:, 0]), attention.k_norm(keys))
        rows.append((logits.float() * attention.scale).softmax(dim=-1)[..., prefix_tokens:])

    with contextlib.ExitStack() as hooks:
        for block in blocks:
            hooks.enter_context(_watching(block.attn.qkv, functools.partial(see, block.attn)))
        yield rows
