"""A ceiling writes to the best of several buffers.

On an H100, a kernel that writes takes 0.4 µs longer on about half of all buffers. A ceiling that
happened to get a slow buffer would be easy to beat.
"""

from collections.abc import Sequence
from dataclasses import replace

from gpumicro import _core
from gpumicro.engine.backend import Backend
from gpumicro.engine.variants import Variant

_COUNT = 4
# A buffer over this share of the default size takes so long to write that 0.4 µs is under 2%.
_LARGEST_SHARE = 1 / 64


def allocate(owner: Backend, size: int) -> list[_core.Span]:
    """Return several buffers of this size, or one if it is large or memory is short."""
    largest = _LARGEST_SHARE * owner.default_size
    if size > largest or owner.free_bytes() < 2 * _COUNT * largest:
        return [owner.allocate(size)]
    return [owner.allocate(size) for _ in range(_COUNT)]


def on_each(variants: Sequence[Variant], buffers: Sequence[_core.Span]) -> list[Variant]:
    """Return each variant once for each buffer."""
    return [replace(each, placement=at) for at in range(len(buffers)) for each in variants]
