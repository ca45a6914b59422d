"""Prints the CPU time and peak memory of whole `tkc compile` processes, from source to CUDA C."""

import sys

from large_programs import LIMITS, LONG, confined, to_cuda

LENGTHS = (100, 1000, 10_000)


def spell(cost):
    return f"{cost.seconds * 1000:7.1f} ms {cost.megabytes:5.0f} MB"


def workloads():
    from sample_kernels import WORKLOADS, sample_arguments

    for work in WORKLOADS:
        arguments = [*sample_arguments(work.kernel or work.name, work.sizes), "--arch=sm_90"]
        costs = [confined("compile", *arguments, "-o", "/dev/null") for _ in range(9)]
        assert costs[0].status == 0, costs[0].stderr
        print(f"{work.name:24}{spell(sorted(costs, key=lambda cost: cost.seconds)[4])}")


def refusals():
    for name, limit in LIMITS.items():
        costs = [to_cuda(limit.program(value)) for value in (limit.value + 1, limit.far)]
        assert all(cost.status == 1 for cost in costs), name
        print(f"{name:24}just past{spell(costs[0])}   far past{spell(costs[1])}")


def growth():
    print(f"{'statements':24}{''.join(f'{length:>19}' for length in LENGTHS)}")
    for name, program in LONG.items():
        costs = [to_cuda(program(length), megabytes=4096) for length in LENGTHS]
        print(f"{name:24}{''.join(map(spell, costs))}  {costs[-1].stderr[:70].strip()}")


if __name__ == "__main__":
    for table in (workloads, refusals, growth):
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            table()
            print()
