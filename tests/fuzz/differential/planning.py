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


def slow_to_compile(kernel, arch):
    """Says how slow, or gives None. The time is the processor's, so other work does not count."""
    start = time.process_time()
    kernel.emit(CUBIN, arch)
    seconds = time.process_time() - start
    return f"NVRTC took {seconds:.1f} s" if seconds > MOST_COMPILE_SECONDS else None
