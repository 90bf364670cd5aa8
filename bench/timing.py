"""How every peer's step is timed."""

import statistics
import time
from collections.abc import Callable

LEAST_STEPS = 5


def median_ms(step: Callable[[], object], seconds: float) -> float:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while len(times) < LEAST_STEPS or time.perf_counter() < end:
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times)
