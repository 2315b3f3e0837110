"""A caller's function with its set-up, and warming it up."""

import inspect
import time

from gpumicro import _core
from gpumicro.interop import frameworks
from gpumicro.timer.clocks import Call, Lap, WallClock
from gpumicro.values.units import format_time

# These follow the first call. torch.compile records its graphs in the second and third calls.
_MOST_WARM_UPS = 4
_WARM_UP_S = 1.0
_SLOW_START_S = 0.05  # Loading a kernel takes less than this, and compiling one takes more.
_LEFT_RUNNING_S = 50e-6  # Waiting for an idle GPU takes less than this.


class TimedFunction:
    def __init__(self, name: str, call: Call, setup: Call | None, wall_clock: WallClock) -> None:
        self.name = name  # That of its candidate, in `time_paired`.
        self.call = call
        self.wall_clock = wall_clock
        self.warm_ups: list[Lap] = []
        self.returns_jax_arrays = False
        self.cost_s = 0.0  # What one sample takes, with its set-up.
        self._setup = setup
        self._left_running_s: list[float] = []

    def prepare(self) -> None:
        """Run the caller's `setup`, and wait until any work that it queued is done."""
        if self._setup:
            for promise in frameworks.promises(_require_eager("setup", self._setup())):
                promise.block_until_ready()
            self.wall_clock.active_gpus.synchronize()

    def warm_up(self, max_time_s: float | None) -> None:
        """Call the function until two calls in a row, after the first, take about as long."""
        allowed_s = min(max_time_s or _WARM_UP_S, _WARM_UP_S)
        if not self.warm_ups:
            self._warm_up_once(self._first_call)
        times: list[float] = []
        spent_s = 0.0
        while len(times) < _MOST_WARM_UPS and spent_s <= allowed_s:
            times.append(self._warm_up_once(self.call))
            spent_s += self.cost_s
            if len(times) > 1 and max(times[-2:]) < 2 * min(times[-2:]):
                return

    def was_still_warming(self, median_s: float) -> bool:
        """Whether the calls became far quicker after the warm-up, which so ended too early."""
        return self.warm_ups[-1].seconds > _SLOW_START_S + 5 * median_s

    @property
    def slow_start_s(self) -> float | None:
        """The time of the slowest warm-up call, if that was far slower than the last one."""
        slowest_s = max(lap.seconds for lap in self.warm_ups)
        return slowest_s if slowest_s > _SLOW_START_S + 5 * self.warm_ups[-1].seconds else None

    def warnings(self) -> list[str]:
        warnings = []
        left_running_s = min(self._left_running_s[1:], default=0)
        if self.wall_clock.active_gpus.indices and left_running_s > _LEFT_RUNNING_S:
            warnings.append("it leaves work running on a GPU, which device='cpu' leaves out")
        if self.slow_start_s:
            warnings.append(
                f"an early call took {format_time(self.slow_start_s)}, as when code is compiled on"
                " first use, and is not counted"
            )
        return warnings

    def _warm_up_once(self, call: Call) -> float:
        start = time.perf_counter()
        lap = self.wall_clock.time(call, self.prepare)
        if frameworks.promises(lap.result):
            self.returns_jax_arrays = True
        self.warm_ups.append(lap._replace(result=None))
        if self.wall_clock.gpu is None:  # The clock waited for no GPU, so see if one is busy.
            waiting = self.wall_clock.time(self.wall_clock.active_gpus.synchronize)
            self._left_running_s.append(waiting.seconds)
        self.cost_s = time.perf_counter() - start
        return lap.seconds

    def _first_call(self) -> object:
        result = _require_eager("fn", self.call())
        self.wall_clock.active_gpus.refresh()  # The call may have started a GPU.
        for index in self.wall_clock.active_gpus.indices:
            _core.wait_until_idle(index)  # If the work never ends, Ctrl-C can end this wait.
        return result


def _require_eager(argument: str, result: object) -> object:
    """Return a function's result. Refuse a coroutine or generator, whose work has not yet run."""
    if inspect.iscoroutine(result) or inspect.isgenerator(result):
        result.close()
    elif not inspect.isasyncgen(result):
        return result
    raise TypeError(f"{argument} must do its work when called, got a {type(result).__name__} back")
