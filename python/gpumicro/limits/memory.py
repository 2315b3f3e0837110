def pin_rate_gbps(memory_clock_khz: int, bus_width_bits: int) -> float | None:
    """What a memory bus carries at two transfers a clock; None if either figure is missing."""
    if memory_clock_khz <= 0 or bus_width_bits <= 0:
        return None
    return 2 * memory_clock_khz * bus_width_bits / 8 / 1e6
