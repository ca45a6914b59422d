"""What must hold of any plan, whatever it computes."""

import json
import time

from library import CUBIN, JSON

MOST_COMPILE_SECONDS = 10


def slower_than_unfused(kernel, arch):
    """Says by how much, or gives None."""
    plan = json.loads(kernel.emit(JSON, arch))["kernels"][0]
    chosen, unfused = plan["estimated_us"], plan["unfused_us"]
    return f"{chosen} us against {unfused} us" if chosen > unfused else None


def too_slow(seconds):
    """Says how slow, or gives None. The time is the processor's, so other work does not count."""
    return f"NVRTC took {seconds:.1f} s" if seconds > MOST_COMPILE_SECONDS else None


def slow_to_compile(kernel, arch):
    start = time.process_time()
    kernel.emit(CUBIN, arch)
    return too_slow(time.process_time() - start)
