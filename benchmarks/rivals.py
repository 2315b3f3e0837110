"""Kernels of the kind that people write, each in torch and in several Triton launch shapes."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

import triton_kernels
from gpumicro.values.units import KIB

Action = Callable[[], object]

ITEM_BYTES = 4
WIDTH = 2048  # The items in a row of a matrix.
BLOCKS_AND_WARPS = ((512, 4), (1024, 4), (1024, 8), (2048, 8), (4096, 8))
ROW_WARPS = (4, 8, 16)


class Rival(NamedTuple):
    read_bytes: int
    write_bytes: int
    in_torch: Action
    in_triton: Sequence[Action]


def floats(nbytes: int) -> torch.Tensor:
    """Return a matrix of random numbers, with as many whole rows as fit."""
    return torch.randn(nbytes // ITEM_BYTES // WIDTH, WIDTH, device="cuda")


def shuffled(count: int) -> torch.Tensor:
    return torch.randperm(count, device="cuda", dtype=torch.int32)


def by_blocks(kernel: Any, *tensors: torch.Tensor) -> list[Action]:
    count = tensors[0].numel()
    return [
        partial(kernel[(count // block,)], *tensors, block, num_warps=warps)
        for block, warps in BLOCKS_AND_WARPS
    ]


def by_rows(kernel: Any, *tensors: torch.Tensor) -> list[Action]:
    launch = kernel[(len(tensors[0]),)]
    return [partial(launch, *tensors, WIDTH, num_warps=warps) for warps in ROW_WARPS]


def rivals(traffic: int) -> Iterator[tuple[str, Rival]]:
    """Yield kernels that each move about this many bytes in all."""
    x, vector = floats(traffic), floats(ITEM_BYTES * WIDTH)[0]
    out = torch.empty(x.numel() // 512, device="cuda")
    yield "sum", Rival(x.nbytes, 0, x.sum, by_blocks(triton_kernels.block_sums, x, out))
    out = out[: len(x)]
    in_triton = by_rows(triton_kernels.gemv, x, vector, out)
    in_torch: Action = partial(torch.mv, x, vector, out=out)
    yield "GEMV", Rival(x.nbytes + vector.nbytes, out.nbytes, in_torch, in_triton)
    yield "fill", Rival(0, x.nbytes, partial(x.fill_, 1.5), by_blocks(triton_kernels.fill, x))

    x, out = floats(traffic // 2), floats(traffic // 2)
    in_triton = by_blocks(triton_kernels.copy, x, out)
    yield "copy", Rival(x.nbytes, out.nbytes, partial(out.copy_, x), in_triton)
    in_triton = by_rows(triton_kernels.rms_norm, x, vector, out)
    in_torch = partial(torch.nn.functional.rms_norm, x, (WIDTH,), vector)
    yield "RMSNorm", Rival(x.nbytes + vector.nbytes, out.nbytes, in_torch, in_triton)
    index = shuffled(len(x))
    in_triton = by_rows(triton_kernels.embedding, x, index, out)
    in_torch = partial(torch.index_select, x, 0, index, out=out)
    yield "embedding", Rival(x.nbytes + index.nbytes, out.nbytes, in_torch, in_triton)

    x, y, out = (floats(traffic // 3 // (16 * KIB) * 16 * KIB) for _ in range(3))
    in_triton = by_blocks(triton_kernels.add, x, y, out)
    yield "add", Rival(2 * x.nbytes, out.nbytes, partial(torch.add, x, y, out=out), in_triton)
    in_triton = by_blocks(triton_kernels.gated_product, x, y, out)
    in_torch = partial(torch.nn.functional.glu, torch.cat([x, y], dim=1))
    yield "gated product", Rival(2 * x.nbytes, out.nbytes, in_torch, in_triton)
