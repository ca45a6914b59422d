"""Programs of any size: those that stretch a limit, and long ones of each kind of statement."""

from collections.abc import Callable
from dataclasses import dataclass

from harness import TKC, run


@dataclass
class Cost:
    status: int
    stderr: str
    seconds: float
    megabytes: float


def confined(*arguments, source=None, megabytes=256):
    """Runs tkc on a 512 KB stack."""
    done = run(TKC.parent / "confine", megabytes, TKC, *arguments, input=source, status=None)
    seconds, kilobytes = done.stdout.split()[-2:]
    return Cost(done.returncode, done.stderr, float(seconds), int(kilobytes) / 1024)


def to_cuda(source, *more, **options):
    arguments = ["compile", "-", "--arch", "sm_90", "-o", "/dev/null", *more]
    return confined(*arguments, source=source, **options)


def evaluated(source, *more, **options):
    """With every size 1."""
    sizes = [f"-D{name}=1" for name in ["N", "T"] if f"[{name}" in source]
    arguments = ["run", "-", "--device=cpu", "--random", *sizes, *more]
    return confined(*arguments, source=source, **options)


def to_gradient(source, *more, **options):
    return confined("grad", "-", "-o", "/dev/null", *more, source=source, **options)


def each(count, pattern, joiner="\n"):
    """`pattern` for k from 1 to `count`; j is k - 1."""
    return joiner.join(pattern.format(k=k, j=k - 1) for k in range(1, count + 1))


def vector(value, lets=""):
    return f"kernel k(x: f32[N]) -> (y: f32[N]) {{\n{lets}\ny[i] = {value}\n}}\n"


def chain(count, statement, rank=1):
    shape, place = ("N", "i") if rank == 1 else ("N, N", "m, n")
    return (
        f"kernel k(t0: f32[{shape}], w: f32[N, N], ids: i32[N]) -> (y: f32[{shape}]) {{\n"
        f"{each(count, statement)}\ny[{place}] = t{count}[{place}]\n}}\n"
    )


def in_place(count, statement):
    return f"kernel k(inout x: f32[N], ids: i32[N]) {{\n{each(count, statement)}\n}}\n"


def maps(count):
    return chain(count - 1, "let t{k}[i] = (t{j}[i] + t{j}[i]) * 0.5")


def nested(count, before, core, after=""):
    return vector(before * count + core + after * count)


def gathers(count):
    return vector("t[" * count + "i" + "]" * count, "let t[i] = i32(x[i])")


def calls(count, body):
    return "fn f0(v) = v\n" + each(count - 1, body) + "\n" + vector(f"f{count - 1}(x[i])")


def doubling(count):
    """2 ** count - 1 additions and a read."""
    return calls(count + 1, "fn f{k}(v) = f{j}(f{j}(v) + 1)")


def kernel_calls(count, body="y = k{j}(x)"):
    callees = each(count, "kernel k{k}(x: f32[N]) -> (y: f32[N]) {{ " + body + " }}")
    return "kernel k0(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] }\n" + callees


def doubled_calls(count):
    return kernel_calls(count, "let h = k{j}(x) y = k{j}(h)")


def dense_file(size):
    """The most syntax that the bytes can hold, all of it constant."""
    room = size - len(vector("1"))
    return vector("1" + "+1" * (room // 2) + " " * (room % 2))


def ranked(rank):
    shape, place = each(rank, "N", ", "), each(rank, "i{k}", ", ")
    return f"kernel k(x: f32[{shape}]) -> (y: f32[{shape}]) {{ y[{place}] = x[{place}] }}"


def with_parameters(count):
    inputs, total = each(count - 1, "x{k}: f32[N]", ", "), each(count - 1, "x{k}[i]", " + ")
    return f"kernel k({inputs}) -> (y: f32[N]) {{ y[i] = {total} }}"


def with_sizes(count):
    return f"kernel k[{each(count, 'S{k}', ', ')}]() -> (y: i64) {{ y = S{count} }}"


def with_terms(count):
    powers = each(count, "N ** {k}", " + ")
    return f"kernel k(x: f32[N]) -> (y: f32[{powers}]) {{ y[i] = 0 }}"


def recurrence(statements, lets=""):
    """`h` is the state."""
    return f"""kernel k(x: f32[T, N]) -> (y: f32[N]) {{
      let h[i < N] = 0.0 {lets}\n{statements}\ny[i] = h[i] }}"""


def nested_loops(count):
    loops = each(count, "for t{k} < T {{")
    return recurrence(f"{loops} h[i] = tanh(h[i]) + x[t1, i] {'}' * count}")


def loops(count):
    return recurrence(each(count, "for t {{ h[i] = tanh(h[i]) * {k} + x[t, i] }}"))


def loop_states(count):
    body = each(count, "h{k}[i] = 0.5 * h{k}[i] + h{j}[i]")
    lets = each(count + 1, "let h{j}[i < N] = 0.0")
    return recurrence(f"for t {{ h0[i] = x[t, i] {body} h[i] = h{count}[i] }}", lets)


@dataclass
class Limit:
    """`program(value)` is just within the limit, and `program(far)` is long past it."""

    value: int
    far: int
    program: Callable[[int], str]
    words: str = ""  # that name it, if its value does not
    command: Callable[..., Cost] = to_cuda


LIMITS = {
    "file size": Limit(4 << 20, 64 << 20, dense_file, "4 MiB"),
    "parentheses": Limit(256, 10**6, lambda n: nested(n, "(", "i", ")")),
    "calls": Limit(256, 10**5, lambda n: nested(n, "sin(", "i", ")")),
    "subscripts": Limit(256, 10**5, gathers),
    "unary operators": Limit(256, 10**6, lambda n: nested(n, "-", "i")),
    "choices": Limit(256, 10**5, lambda n: vector(each(n, "i == {k} ? {k} : ", "") + "0")),
    "powers": Limit(256, 10**5, lambda n: nested(n, "i ** ", "i")),
    "function depth": Limit(256, 10**5, lambda n: calls(n, "fn f{k}(v) = f{j}(v) + 1")),
    "kernel depth": Limit(256, 257, kernel_calls),
    "table": Limit(4096, 10**5, lambda n: vector(f"[{each(n, '{k}', ', ')}][i]")),
    "rank": Limit(16, 10**5, ranked),
    "parameters": Limit(256, 10**5, with_parameters),
    "operations": Limit(65536, 5 * 10**5, lambda n: vector(each(n, "x[i]", " + "))),
    "expanded operations": Limit(16, 200, doubling, "65536"),
    "terms of a size": Limit(256, 10**4, with_terms),
    "live indices": Limit(64, 10**5, lambda n: vector(f"sum[{each(n - 1, 'k{k} < N', ', ')}](1)")),
    "sizes": Limit(4096, 10**5, with_sizes),
    "loops": Limit(1024, 50000, lambda n: in_place(n, "for t < N {{}}")),
    "nested loops": Limit(63, 250, nested_loops, "64"),
    "expanded calls": Limit(12, 200, doubled_calls, "65536"),
    "statements of a gradient": Limit(1024, 20000, maps, command=to_gradient),
    "loops of a gradient": Limit(128, 1024, loops, command=to_gradient),
    "nested loops of a gradient": Limit(8, 63, nested_loops, command=to_gradient),
}


def sums(count):
    lets = each(count, "let s{k} = sum[n](x[n] * {k})")
    return vector(each(count, "s{k}", " + "), lets)


def outer_terms(count):
    lets = each(count, "let t{k}[m] = t{j}[m] * 0.5")
    return f"""kernel k(t0: f32[N], w: f32[N]) -> (y: f32[N, N]) {{
      {lets} y[m, n] = {each(count, "t{k}[m] * w[n]", " + ")} }}"""


HALF = "kernel half(x: f32[N]) -> (y: f32[N]) { y[i] = x[i] / 2 }"

LONG = {
    "maps": maps,
    "choices": lambda n: chain(n, "let t{k}[i] = t{j}[i] > {k} ? t0[i] : t{j}[i]"),
    "stencils": lambda n: chain(n, "let t{k}[i] = t{j}[i] + pad(t{j}[i - 1], 0)"),
    "rotations": lambda n: chain(n, "let t{k}[i < N] = t{j}[(i + 1) % N]"),
    "gathers": lambda n: chain(n, "let t{k}[i] = t{j}[ids[i]]"),
    "scans": lambda n: chain(n, "let t{k}[i < N] = sum[p <= i](t{j}[p])"),
    "row reductions": lambda n: chain(n, "let t{k}[m, n] = t{j}[m, n] - max[p](t{j}[m, p])", 2),
    "matrix products": lambda n: chain(n, "let t{k}[m, n] = sum[p](t{j}[m, p] * w[p, n])", 2),
    "sibling sums": sums,
    "outer products": outer_terms,
    "maps in place": lambda n: in_place(n, "x[i] = x[i] * 0.5 + {k}"),
    "reversals in place": lambda n: in_place(n, "x[i] = x[N - 1 - i]"),
    "scatters": lambda n: in_place(n, "x[ids[i]] += {k} for i"),
    "tables": lambda n: chain(n, "let t{k}[i] = [t{j}[i], {k}, t0[i]][ids[i]]"),
    "ranks": lambda n: chain(n, "let t{k}[m, n < N] = min[p](t{j}[m, p] * w[m, p], n)", 2),
    "calls of a kernel": lambda n: chain(n, "let t{k} = half(t{j})") + HALF,
    "loops": loops,
    "a loop's body": lambda n: recurrence(f"for t {{ {each(n, 'h[i] = sin(h[i]) + x[t, i]')} }}"),
    "a loop's states": loop_states,
    "kernels": lambda n: each(n, "kernel k{k}(x: f32[N]) -> (y: f32[N]) {{ y[i] = x[i] + {k} }}"),
}

# How long each may be in a test of its gradient. Of the others, some update in place.
DIFFERENTIABLE = {name: 500 for name in LONG if not name.endswith(("place", "scatters", "kernels"))}
DIFFERENTIABLE |= {"loops": 100, "scans": 200}
