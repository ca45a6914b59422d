"""Prints the CPU time and peak memory of whole `tkc` processes, by default to CUDA C."""

import sys

from large_programs import DIFFERENTIABLE, LIMITS, LONG, confined, evaluated, to_cuda, to_gradient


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
        costs = [limit.command(limit.program(value)) for value in (limit.value + 1, limit.far)]
        assert all(cost.status == 1 for cost in costs), name
        print(f"{name:28}just past{spell(costs[0])}   far past{spell(costs[1])}")


def print_growth(title, command, names, lengths):
    print(f"{title:24}{''.join(f'{length:>19}' for length in lengths)}")
    for name in names:
        chosen = [] if name == "kernels" else ["-k", "k"]
        costs = [command(LONG[name](length), *chosen, megabytes=4096) for length in lengths]
        refusal = costs[-1].stderr.partition("error: ")[2].partition("\n")[0]
        print(f"{name:24}{''.join(map(spell, costs))}  {refusal}")


def growth():
    print_growth("statements", to_cuda, LONG, (10, 100, 1000))


def gradients():
    print_growth("tkc grad", to_gradient, DIFFERENTIABLE, (30, 120, 480))


def evaluator():
    print_growth("the evaluator", evaluated, DIFFERENTIABLE, (10, 100, 1000))


if __name__ == "__main__":
    for table in (workloads, refusals, growth, gradients, evaluator):
        if table.__name__ in sys.argv or len(sys.argv) == 1:
            table()
            print()
