"""The variants of each job: launch shapes and engines.

The best one differs even between cards with the same chip, so the sampler times each of them on the
card at hand. A variant is listed because it was at or near the top on an H100 or an H200, or
because it is the plain form that any GPU runs well. The likeliest winners come first.
"""

from dataclasses import dataclass
from typing import Any, Literal

from gpumicro import _core
from gpumicro.results.errors import UnsupportedError
from gpumicro.values.wording import counted


@dataclass(frozen=True)
class Variant:
    """One way to run a job.

    With `both_ways`, a GPU's copies to and from the host share one kernel.
    `mixing` names one of the two kernels in csrc/kernels/mix.cu.
    `placement` is the index of the buffer to write, if there are several to choose from.
    The fields from `threads` to `warp_sums` are those of `Shape` in csrc/kernels/launchers.hpp.
    """

    engine: str = "sm"
    threads: int = 256
    unroll: int = 1
    fronts: int = 1
    evict_last: bool = False
    tile_bytes: int = 0
    blocks_per_sm: int = 0
    blocks: int = 0
    warp_sums: bool = False
    both_ways: bool = False
    mixing: Literal["fold", "spread"] | None = None
    placement: int = 0

    def shape(self) -> _core.Shape:
        return _core.Shape(
            self.threads,
            self.unroll,
            self.fronts,
            self.evict_last,
            self.tile_bytes,
            self.blocks_per_sm,
            self.blocks,
            self.warp_sums,
        )

    def __str__(self) -> str:
        if self.engine == "cpu":
            return counted(self.threads, "CPU thread")
        if self.engine == "ce":
            return "cudaMemcpyAsync"
        if self.engine == "tma" and self.blocks:
            details = [f"{self.blocks} tiles of {self.tile_bytes // 1024} KiB"]
        elif self.engine == "tma":
            details = [f"{self.blocks_per_sm} tiles of {self.tile_bytes // 1024} KiB per SM"]
        else:
            details = [f"{self.threads} threads x {self.unroll}"]
            if self.blocks and self.blocks_per_sm == 1:
                details.append(f"on {counted(self.blocks, 'SM')}")
            elif self.blocks:
                details.append(f"{self.blocks} blocks")
            elif self.blocks_per_sm:
                details.append(f"{self.blocks_per_sm} blocks per SM")
        if self.mixing:
            details.insert(0, self.mixing)
        if self.warp_sums:
            details.append("a sum for each warp")
        if self.fronts > 1:
            details.append(f"{self.fronts} fronts")
        if self.evict_last:
            details.append("evict-last")
        if self.both_ways:
            details.append("both ways")
        return f"{self.engine.upper()} kernel ({', '.join(details)})"


def _shapes(*threads_by_unroll: tuple[int, int], **fields: Any) -> tuple[Variant, ...]:
    return tuple(Variant(threads=n, unroll=unroll, **fields) for n, unroll in threads_by_unroll)


_SCATTERED = _shapes((128, 4), (256, 4), (128, 8), (256, 8), (128, 2), (1024, 1))

BY_JOB = {
    "coalesced": (
        Variant(threads=256, unroll=8),
        Variant(threads=128, unroll=4),
        Variant(threads=512, unroll=8),
        Variant(threads=256, unroll=4),
        Variant(threads=256, unroll=4, blocks_per_sm=6),
        Variant(threads=128, unroll=4, blocks_per_sm=10),
        Variant(threads=128, unroll=4, blocks_per_sm=8),
        Variant(threads=256, unroll=4, blocks_per_sm=4),
        Variant(threads=1024, unroll=8),
    ),
    "strided": _SCATTERED,
    "random": _SCATTERED,
    "gather": (*_SCATTERED, *_shapes((64, 4), (64, 8))),
    "write": (
        Variant(threads=256),
        Variant(threads=512, unroll=2),
        Variant(threads=1024),
        Variant(threads=128, unroll=2),
    ),
    "l2-write": _shapes((1024, 2), (512, 4), (256, 2), (256, 1)),
    # The threads and the unrolling are fixed, because the last bits of the result depend on them.
    "dot": tuple(Variant(threads=128, unroll=2, blocks_per_sm=n) for n in (0, 7, 8, 6, 9)),
    "sweep": (
        Variant(threads=256, unroll=2, blocks_per_sm=4),
        Variant(threads=256),
        Variant(threads=1024),
        Variant(threads=512, unroll=2),
    ),
    # Evict-last loads gain 0.5 points of the pin rate on an H100, and 1.4 on an H200.
    "copy": (
        Variant("ce"),
        Variant(threads=1024, fronts=2, evict_last=True),
        Variant(threads=1024, evict_last=True),
        Variant(threads=256, evict_last=True),
        Variant(threads=128, evict_last=True),
        Variant("tma", tile_bytes=8192, blocks_per_sm=4, evict_last=True),
        Variant("tma", tile_bytes=2048, blocks_per_sm=16, evict_last=True),
        Variant("tma", tile_bytes=16384, blocks_per_sm=3, evict_last=True),
        Variant(threads=256, unroll=2),
        Variant(threads=1024),
    ),
    "fold": (
        *_shapes(
            (1024, 1), (512, 1), (256, 1), (1024, 2), (512, 2), mixing="fold", evict_last=True
        ),
        *_shapes((1024, 1), (512, 1), (256, 1), (256, 2), mixing="fold"),
        *_shapes((256, 1), mixing="fold", evict_last=True, blocks_per_sm=6),
        *_shapes((256, 1), mixing="fold", evict_last=True, blocks_per_sm=4),
    ),
    "spread": (
        *_shapes(
            (1024, 2), (512, 2), (512, 4), (256, 4), (256, 2), mixing="spread", evict_last=True
        ),
        *_shapes((512, 2), (256, 4), (128, 4), (256, 1), mixing="spread"),
        *_shapes((256, 2), mixing="spread", blocks_per_sm=6),
        *_shapes((256, 4), mixing="spread", blocks_per_sm=4),
        *_shapes((128, 4), mixing="spread", blocks_per_sm=10),
    ),
}

# These join the others when a buffer is small. A short kernel spends much of its time starting and
# ending, and these shapes do that quickly.
FOR_SMALL_SIZES = {
    "coalesced": (
        *_shapes(
            (128, 1), (256, 1), (1024, 1), (128, 2), (256, 2), (512, 2), (256, 4), warp_sums=True
        ),
        *_shapes((128, 4), (128, 8), (256, 8), warp_sums=True),
        *_shapes((128, 2), (256, 2), (512, 2)),
    ),
    **dict.fromkeys(
        ("strided", "random", "gather"), _shapes((128, 1), (256, 2), (128, 4), warp_sums=True)
    ),
    "write": _shapes((128, 1), (512, 1), (256, 2), (128, 4)),
    "copy": (
        *_shapes((128, 1), (256, 1), (512, 1), (512, 2), (256, 4), (512, 4)),
        *_shapes((256, 2), (256, 4), evict_last=True),
    ),
    "fold": (
        *_shapes((128, 1), (128, 2), (512, 2), (128, 4), (256, 4), (512, 4), mixing="fold"),
        *_shapes((128, 2), (256, 4), mixing="fold", evict_last=True),
    ),
    "spread": (
        *_shapes((128, 1), (256, 1), (128, 2), mixing="spread", warp_sums=True),
        *_shapes((256, 2), (512, 2), (256, 4), mixing="spread", warp_sums=True),
        *_shapes((128, 2), (256, 2), mixing="spread"),
    ),
}


def for_gpu(job: str, architecture: int, *, is_small: bool = False) -> list[Variant]:
    """Return the variants that code compiled for this compute capability (90 for 9.0) can run."""
    every = [*BY_JOB[job], *(FOR_SMALL_SIZES.get(job, ()) if is_small else ())]
    return [variant for variant in every if architecture >= _least_architecture(variant)]


def by_engine(variants: list[Variant], engine: str) -> list[Variant]:
    """Return the variants that use this engine, or raise UnsupportedError if there are none."""
    if chosen := [variant for variant in variants if engine in ("auto", variant.engine)]:
        return chosen
    if variants[0].engine == "cpu":
        raise UnsupportedError(f"the host has no {engine!r} engine: that needs a GPU")
    raise UnsupportedError("TMA needs a GPU, and a build, of compute capability 9.0 or later")


def across_link(
    architecture: int, sm_count: int, copies_at_once: int, duplex: bool
) -> list[Variant]:
    """Return the variants for copying across a link, on a GPU that runs `copies_at_once` copies.

    Two full grids would run one after the other, so these are small enough to be resident together.
    On an H100's PCIe, 128 KiB in flight fills the link one way.

    `duplex` says that each GPU has just one copy from the host and one to it. Then one kernel can
    do both, which on an H100 gives 42 GB/s each way, where two kernels give 40.
    """
    many, few = (max(per_sm * sm_count // copies_at_once, 1) for per_sm in (4, 1))
    variants = [Variant("ce"), Variant(unroll=4, blocks=many)]
    if duplex:
        variants += [Variant(threads=threads, both_ways=True) for threads in (64, 256, 1024)]
    else:
        variants.append(Variant(unroll=4, blocks=few))
    if architecture >= 90:
        variants += [
            Variant("tma", tile_bytes=8192, blocks=many),
            Variant("tma", tile_bytes=16384, blocks=few),
        ]
    return variants


def _least_architecture(variant: Variant) -> int:
    if variant.engine == "tma":
        return 90
    return 80 if variant.evict_last else 0
