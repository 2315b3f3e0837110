"""Plain Triton kernels of the kind that people write, for rivals.py and challenge.py."""

import triton
import triton.language as tl


@triton.jit
def block_sums(x: tl.tensor, out: tl.tensor, block: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + at)))


@triton.jit
def fill(out: tl.tensor, block: tl.constexpr) -> None:
    tl.store(out + tl.program_id(0).to(tl.int64) * block + tl.arange(0, block), 1.5)


@triton.jit
def copy(x: tl.tensor, out: tl.tensor, block: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(x + at))


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, block: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    tl.store(out + at, tl.load(x + at) + tl.load(y + at))


@triton.jit
def gated_product(x: tl.tensor, y: tl.tensor, out: tl.tensor, block: tl.constexpr) -> None:
    at = tl.program_id(0).to(tl.int64) * block + tl.arange(0, block)
    gate = tl.load(x + at)
    tl.store(out + at, gate * tl.sigmoid(gate) * tl.load(y + at))


@triton.jit
def rms_norm(x: tl.tensor, weights: tl.tensor, out: tl.tensor, width: tl.constexpr) -> None:
    columns = tl.arange(0, width)
    at = tl.program_id(0).to(tl.int64) * width + columns
    row, scale = tl.load(x + at), tl.load(weights + columns)
    tl.store(out + at, row * tl.rsqrt(tl.sum(row * row) / width + 1e-6) * scale)


@triton.jit
def gemv(matrix: tl.tensor, vector: tl.tensor, out: tl.tensor, width: tl.constexpr) -> None:
    columns = tl.arange(0, width)
    row = tl.load(matrix + tl.program_id(0).to(tl.int64) * width + columns)
    tl.store(out + tl.program_id(0), tl.sum(row * tl.load(vector + columns)))


@triton.jit
def embedding(table: tl.tensor, index: tl.tensor, out: tl.tensor, width: tl.constexpr) -> None:
    columns = tl.arange(0, width)
    row = tl.load(table + tl.load(index + tl.program_id(0)).to(tl.int64) * width + columns)
    tl.store(out + tl.program_id(0).to(tl.int64) * width + columns, row)


@triton.jit
def gather(
    table: tl.tensor, index: tl.tensor, out: tl.tensor, rows: tl.constexpr, width: tl.constexpr
) -> None:
    chosen = tl.load(index + tl.program_id(0) * rows + tl.arange(0, rows)).to(tl.int64)
    at = chosen[:, None] * width + tl.arange(0, width)[None, :]
    tl.store(out + tl.program_id(0), tl.sum(tl.load(table + at)))


@triton.jit
def strided(
    x: tl.tensor, out: tl.tensor, rows: tl.constexpr, width: tl.constexpr, stride: tl.constexpr
) -> None:
    chosen = tl.program_id(0).to(tl.int64) * rows + tl.arange(0, rows)
    at = chosen[:, None] * stride + tl.arange(0, width)[None, :]
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + at)))
