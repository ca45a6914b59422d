"""Each theme lays out the statements that lead to some schedules, and fills them at random."""

from dataclasses import replace

from case import INTEGERS, Node
from expressions import forms, formula

IDIOMS = """(-I); (-I); (-I); (I - I); (I + I); (I * -1); (I * I); (~I); (~I + 1); abs(I); min(I, I)
    max(I, I); max(max(I, I), I); min(I, min(I, I)); clamp(I, I, I); (I < I ? I : I); i32(I == I)
    i16(I); i16(I); u16(I); i8(I); u8(I); i32(I); u32(I); i64(I); (I & 65535); (I % 65536)
    (I & 255); (I >> 3); (I << 16); (I << 24 >> 24); (I // -1); (I // 7); (I % 100); (I ^ I)
    (I | I)"""

FEW_ROWS = 4096  # for a long row that comes out short: the shim is slow to start a block


def maps(g):
    indices = g.indices(g.pick(1, 1, 2, 2, 2, 3, 4), g.budget / 4)
    for _ in range(g.pick(1, 1, 2, 3)):
        indices = g.fresh(indices)
        value = g.expression(g.any_kind(), indices, g.pick(1, 2, 3))
        (g.let if g.chance(0.3) else g.output)(indices, value)


def transposes(g):
    indices = g.indices(g.pick(2, 2, 3, 4), g.budget)
    read = g.input(g.any_kind(), g.random.sample(indices, len(indices)))
    g.output(indices, g.around(read, indices, g.pick(0, 0, 1, 2)))


def stencils(g):
    """Reads of one tensor near each point, written out or as a reduction over a window."""
    places = g.indices(g.pick(1, 2, 2, 3), g.budget / 16)
    step, margin = g.pick(1, 1, 1, 2, 3, 4), g.pick(0, 0, 4, 8)
    shape = [f"{step} * {each.extent} + {margin}" for each in places]
    source = g.parameter("input", g.any_kind(), shape)

    def near(moves):
        subscripts = [f"{step} * {i.name} + {it}" for i, it in zip(places, moves, strict=True)]
        read = g.read(source, subscripts)
        return read if margin else g.padded(read, places)

    if g.chance(0.5):
        taps = [g.index(g.pick("1", "2", "3", "4")) for _ in places]
        term = near([f"{tap.name} - {0 if margin else g.pick(0, 1, 2)}" for tap in taps])
        value = g.reduce(g.pick("sum", "max", "min"), taps, g.around(term, taps, g.pick(0, 1)))
    else:
        moves = range(4) if margin else (-9, -2, -1, -1, 0, 0, 1, 1, 3, 8)
        reads = [near([g.pick(*moves) for _ in places]) for _ in range(g.pick(1, 2, 5, 7))]
        parts = [g.cast("f32", read) for read in reads]
        value = formula(f"({' - '.join(['{}'] * len(parts))})", *parts)
    g.output(places, g.around(value, places, g.pick(0, 1)))


def groups(g):
    """Each stretch of a row shares a reduction, as in quantising by blocks."""
    size = g.pick(2, 3, 8, 32, 64, 100)
    outer = g.indices(g.pick(1, 2), g.budget / size / 4)
    member, whole = g.index(str(size)), g.index(f"{size} * {outer[-1].extent}")
    source = g.parameter("input", "float", [*(each.extent for each in outer[:-1]), whole.extent])
    term = g.read(source, [*outer[:-1], f"{outer[-1].name} * {size} + {member.name}"])
    shared = g.pick(g.let, g.output)(outer, g.reduce(g.pick("max", "sum"), [member], term))
    scope = [*g.fresh(outer[:-1]), whole]
    its_share = replace(g.read(shared, [*scope[:-1], f"{whole.name} // {size}"]), rounds=True)
    value = formula("({} - {})", g.read(source, scope), g.cast("f32", its_share))
    g.output(scope, g.around(value, scope, g.pick(0, 1)))


def row_and_column(g):
    if g.few_rows:
        outer = g.indices(g.pick(0, 1, 1), 5)
        return outer, g.index(g.size(g.room(outer), least=g.room(outer) / 6))
    column = g.index(g.size(g.budget / 2, least=g.pick(2, 16, 256)))
    return g.indices(g.pick(0, 1, 1, 1, 1, 2), g.room([column])), column


def rows(g):
    """Reductions along one axis that feed each other, as in a normalisation."""
    outer, column = row_and_column(g)
    g.input("float", [*outer, column])
    for _ in range(g.pick(1, 1, 2, 3)):
        outer, inner = g.fresh(outer), g.fresh([column])
        value = g.around(g.random_reduction(g.any_kind(), outer, 2, inner), outer, g.pick(0, 1))
        total = (g.output if g.chance(0.3) else g.let)(outer, value)
    if g.chance(0.75):
        scope = g.fresh([*outer, column])
        element = g.tensor_read("float", scope, scope)
        g.output(
            scope, g.around(formula("({} - {})", element, g.read(total, scope[:-1])), scope, 1)
        )
    if outer and g.chance(0.3):
        scope = g.fresh([column])
        g.output(scope, g.random_reduction("float", scope, 1, g.fresh(outer)))


def columns(g):
    indices = g.indices(g.pick(1, 2, 2, 2, 3), g.budget)
    if g.few_rows:
        kept = g.indices(g.pick(0, 1, 1, 2), g.pick(4, 40, 200))
        indices = [g.index(g.size(g.room(kept), least=g.room(kept) / 3)), *kept]
    g.input(kind := g.any_kind(), indices)
    for _ in range(g.pick(1, 1, 2)):
        indices = g.fresh(indices)
        reduced = [index for at, index in enumerate(indices) if at == 0 or g.chance(0.2)]
        kept = [index for index in indices if index not in reduced]
        g.output(kept, g.around(g.random_reduction(kind, kept, 1, reduced), kept, g.pick(0, 1)))


def exponential(g, score, top):
    """exp(score - top), or one of its kin that can follow a running maximum too."""
    gap = formula("({} - {})", score, top)
    if g.chance(0.2):
        gap = formula(g.pick("({} * 0.3)", "({} / 0.7)"), gap)
    return formula(g.pick("exp({})", "exp({})", "exp({})", "exp2({})"), gap)


def softmax_weights(g, outer, column, scores, ranged=lambda scope: None):
    """The tensor exp(scores - their maximum). `ranged` gives the ranges of a row's reductions."""
    scope = g.fresh([*outer, column])
    top = g.let(scope[:-1], g.reduce("max", scope[-1:], g.read(scores, scope), ranged(scope)))
    scope = g.fresh(scope)
    return g.let(scope, exponential(g, g.read(scores, scope), g.read(top, scope[:-1]))), top


def softmaxes(g):
    outer, column = row_and_column(g)
    scope = [*outer, column]
    scores = g.let(scope, g.around(g.input("float", scope), scope, g.pick(0, 0, 1, 2)))
    weights, top = softmax_weights(g, outer, column, scores)
    outer, (n, k) = g.fresh(outer), g.fresh([column, column])
    total = g.reduce("sum", [k], g.read(weights, [*outer, k]))
    weight = g.read(weights, [*outer, n])
    form = g.weighted(softmax=3, logsumexp=2, weighted=2)
    if form == "softmax":
        g.output([*outer, n], formula("({} / {})", weight, total))
    elif form == "logsumexp":
        g.output(outer, formula("({} + log({}))", g.read(top, outer), total))
    else:
        term = formula(g.pick("({} * {})", "({} ** 2 * {})"), weight, g.leaf("float", [*outer, n]))
        g.output(outer, formula("({} / {})", g.reduce("sum", [n], term), total))


def scans(g):
    # The evaluator's work is the square of the length.
    n = g.index(g.size(3 * g.budget**0.5 * g.pick(1, 1, 4), least=2000 if g.few_rows else 8))
    most_rows = 8 * g.room([n, n]) + 1
    outer = g.indices(g.pick(0, 1, 1, 2), min(most_rows, FEW_ROWS) if g.few_rows else most_rows)
    k, kind = g.index(n.extent), g.weighted(float=2, int=1)
    g.reductions_left = 0
    inner = [k, *outer] if g.chance(0.2) else [*outer, k]
    body = g.around(g.input(kind, inner), inner, g.pick(0, 0, 1))
    binder = g.pick("{k} <= {n}", "{k} <= {n}", "{k} < {n}", "{n} <= {k} < {end}", "{k} < {n} - 1")
    ranges = {k: binder.format(k=k.name, n=n.name, end=n.extent)}
    scope = [n if index == k else index for index in inner]
    scan = g.reduce(g.pick("sum", "sum", "sum", "max", "min", "mean", "argmax"), [k], body, ranges)
    if kind == "float" and g.chance(0.4):
        top = g.let(scope, g.reduce("max", [k], body, ranges))
        term = exponential(g, body, g.read(top, scope))
        if g.chance(0.5):
            term = formula("({} * {})", term, g.leaf("float", inner))
        scan = g.reduce("sum", [k], term, ranges)
    g.output(scope, g.around(scan, scope, g.pick(0, 0, 1)))


def random_update(g, target, indices):
    operator = g.weighted(**{"+=": 4, "max=": 1, "min=": 1, "=": 1})
    if operator == "=":  # no two values may meet
        indices = [g.index(extent) for extent in target.shape]
        places = [g.pick(each, f"{each.extent} - 1 - {each.name}") for each in indices]
    else:
        places = []
        for extent in target.shape:
            index = g.pick(*indices)
            if index.extent == extent and g.chance(0.8):
                places.append(index)
            elif g.chance(0.7):
                places.append(g.read(g.subscripts_into(extent, [index.extent]), [index]))
            else:
                places.append(f"{index.name} {g.pick('', '// 3')} % ({extent})")
    value = g.expression(target.kind, indices, g.pick(0, 0, 1, 2))
    condition = g.expression("bool", indices, 1) if g.chance(0.3) else None
    g.update(target, places, operator, value, indices, condition)


def scatters(g):
    kind = g.pick("float", "int")
    bins = g.indices(g.pick(1, 1, 2), g.pick(16, 256, g.budget / 4))
    role = g.pick("output", "output", "inout", "let")
    if role == "inout":
        target = g.parameter(role, kind, [index.extent for index in bins])
    else:
        start = g.expression(kind, bins, 0) if g.chance(0.4) else g.cast(g.any_type(kind), ZERO)
        target = g.let(bins, start) if role == "let" else g.output(bins, start, type=None)
    for _ in range(g.pick(1, 1, 2)):
        along = g.fresh(bins[1:]) if g.chance(0.6) else []
        random_update(g, target, [g.index(g.size(g.room(along), least=4)), *along])
    if role == "let" or g.chance(0.3):
        bins = g.fresh(bins)
        g.output(bins, g.around(g.read(target, bins), bins, 1))


ZERO = Node("int", "0")


def matrix_sizes(g, count, work):
    multiple = g.pick(8, 8, 16, 64) if g.tidy else g.pick(1, 1, 8)
    most = 1.5 * work ** (1 / count)
    return [g.index(g.size(most, least=most / 4, multiple=multiple)) for _ in range(count)]


def favour_tensor_cores(g, probability):
    if g.chance(probability):
        g.float_type, g.mixed_types = g.pick("bf16", "f16"), False


def operand(g, batch, first, second, **details):
    indices = [*batch, *g.pick((first, second), (first, second), (second, first))]
    return g.around(g.input("float", indices, **details), indices, g.chance(0.15))


def contractions(g):
    favour_tensor_cores(g, 0.4)
    batch = g.indices(g.pick(0, 0, 1), 3)
    m, n, k = matrix_sizes(g, 3, 4 * g.room(batch))
    if g.chance(0.25):
        m, k = g.index(g.size(8)), g.index(g.size(g.room([n]) / 2, least=32, multiple=8))
    scope, value = [*batch, m, n], None
    for (k,) in [g.fresh([k]) for _ in range(g.pick(1, 1, 1, 2))]:
        left, right = operand(g, batch, m, k), operand(g, g.pick(batch, []), k, n)
        name, form = g.pick(*[("sum", "({} * {})")] * 6, ("min", "({} + {})"))
        product = g.reduce(name, [k], formula(form, left, right))
        joined = g.pick("({} * {})", "({} + {})", "({} - 3.0 * {})")
        value = formula(joined, g.around(value, scope, g.pick(0, 1)), product) if value else product
    g.output(scope, g.around(value, scope, g.pick(0, 0, 1, 2)))


def projections(g):
    """A few rows times several matrices, whose widths differ."""
    favour_tensor_cores(g, 0.9)
    m, k = g.index(g.size(8, least=2)), g.index(g.size(64, least=8, multiple=8))
    shared = g.parameter("input", "float", [m.extent, k.extent])
    along_k = g.chance(0.5)
    for _ in range(g.pick(2, 3)):
        m, k = g.fresh([m, k])
        n = g.index(g.size(200, least=128, multiple=g.pick(1, 8, 8)))
        weight = g.input("float", [n, k] if along_k else [k, n])
        product = g.reduce("sum", [k], formula("({} * {})", g.read(shared, [m, k]), weight))
        g.output([m, n], g.around(product, [m, n], g.pick(0, 0, 1)))


def convolutions(g):
    taps = [g.index(g.pick("1", "2", "3", "3")) for _ in range(g.pick(1, 2))]
    batch, channel, filter_ = g.index(g.size(2)), *matrix_sizes(g, 2, g.budget**0.55)
    places = g.indices(len(taps), 4 * g.room([batch, channel, filter_, *taps]) + 4)
    step = g.pick(1, 1, 2)
    shape = [batch.extent, *[f"{step} * {each.extent}" for each in places], channel.extent]
    moved = [f"{step} * {i.name} + {r.name} - 1" for i, r in zip(places, taps, strict=True)]
    read = g.read(g.parameter("input", "float", shape), [batch, *moved, channel])
    pixel = Node("float", f"pad({read.form}, {g.pick(0, 0, 0, 1)})")
    term = formula("({} * {})", pixel, g.input("float", [filter_, *taps, channel]))
    scope = [batch, *places, filter_]
    g.output(scope, g.around(g.reduce("sum", [*taps, channel], term), scope, g.pick(0, 1)))


def attentions(g):
    favour_tensor_cores(g, 0.7)
    g.float_data = g.pick("normal", "normal", "small")  # masked_attentions has NaN
    heads, d = g.indices(g.pick(0, 1, 2), 4), g.index(g.size(128, least=16, multiple=16))
    i, j = matrix_sizes(g, 2, 4 * g.room([*heads, d]))
    if g.chance(0.25):  # enough for a warp group's tile
        heads, d = [], g.index(g.pick("64", "64", "128"))
        i, j = g.index(g.size(130, least=65)), g.index(g.size(80, least=20))
    mask = g.weighted(none=4, causal=2, window=1, select=1)
    if mask != "none":
        j = g.index(i.extent)
    elif g.chance(0.3):
        i = g.index(g.size(4))

    def ranged(scope):
        i, j = scope[-2].name, scope[-1].name
        ranges = {"causal": f"{j} <= {i}", "window": f"max(0, {i} - 20) <= {j} <= {i}"}
        return {scope[-1]: ranges[mask]} if mask in ranges else None

    term = formula("({} * {})", g.input("float", [*heads, i, d]), g.input("float", [*heads, j, d]))
    score = formula(f"({{}} / sqrt({d.extent}))", g.reduce("sum", [d], term))
    score = g.around(score, [*heads, i, j], g.chance(0.3))
    if mask == "select":
        score = Node("float", f"({j.name} <= {i.name} ? {{}} : -inf)", (score,))
    weights, _ = softmax_weights(g, [*heads, i], j, g.let([*heads, i, j], score), ranged)
    *outer, j, k, d = g.fresh([*heads, i, j, j, d])
    weight = g.read(weights, [*outer, j])
    weight = replace(g.cast(g.float_type, weight), rescaled=True) if g.chance(0.8) else weight
    term = formula("({} * {})", weight, g.input("float", [*outer[:-1], j, d]))
    mixed = g.reduce("sum", [j], term, ranged([*outer, j]))
    total = g.reduce("sum", [k], g.read(weights, [*outer, k]), ranged([*outer, k]))
    g.output([*outer, d], formula("({} / {})", mixed, total))


def pairs(g):
    d = g.index(g.size(g.pick(4, 4, 32)))
    i, j = matrix_sizes(g, 2, 2 * g.room([d]))
    if g.chance(0.5):
        d = g.index(g.size(3))
        i, j = g.index(g.size(400, least=256)), g.index(g.size(200, least=64))
    form = g.pick("(({} - {}) ** 2)", "(({} - {}) ** 2)", "abs({} - {})", "({} * {})")
    distance = g.reduce("sum", [d], formula(form, operand(g, [], i, d), operand(g, [], j, d)))
    name = g.pick("argmin", "min", "sum", "sum")
    if name == "sum":
        distance = formula("(exp(-abs({})) * {})", distance, g.input("float", [j]))
    g.output([i], g.reduce(name, [j], g.around(distance, [i, j], g.chance(0.3))))


def sequences(g):
    """Statements that read and overwrite each other's tensors."""
    extents = [index.extent for index in g.indices(g.pick(1, 2, 2, 3), g.budget**0.75)]
    for _ in range(g.pick(2, 3, 4, 6)):
        indices = [g.index(extent) for extent in extents if g.chance(0.75)]
        if len(indices) == 1 and g.room(indices * 2) and g.chance(0.3):
            indices += g.fresh(indices)
        written = [each for each in g.tensors if each.role in ("inout", "output", "let")]
        updatable = [each for each in written if each.shape and each.kind != "bool"]
        stored = [each for each in written if each.role != "let"]
        step = g.weighted(
            let=4, output=3, inout=2, redefine=2 * bool(stored), update=bool(updatable)
        )
        if step == "update":
            random_update(g, g.pick(*updatable), indices or [g.index(extents[0])])
        elif step in ("let", "output"):
            getattr(g, step)(indices, g.expression(g.any_kind(), indices, 2))
        else:
            shape = [index.extent for index in indices]
            target = g.parameter(step, g.any_kind(), shape) if step == "inout" else g.pick(*stored)
            indices = [g.index(extent) for extent in target.shape]
            g.define(
                target, indices, g.around(g.old_read(target, indices), indices, g.pick(0, 1, 2))
            )


def overwrites(g):
    """Rows that read what they replace, and updates of a few rows of a large table."""
    row, column = g.indices(2, g.budget / 4)
    kind = g.pick("float", "float", "int")
    target = g.parameter("inout", kind, [row.extent, column.extent])
    if g.chance(0.4):
        few = g.index(g.size(max(g.value(row.extent) / 8, 1)))
        slot = g.read(g.subscripts_into(row.extent, [few.extent]), [few])
        value = g.expression(kind, [few, column], 0)
        if g.chance(0.5):
            value = formula("({} + {})", value, g.old_read(target, [few, column]))
        condition = g.expression("bool", [few], 1) if g.chance(0.3) else None
        old = g.let([few, column], replace(g.read(target, [slot, column]), rounds=True))
        g.update(target, [slot, column], g.pick("+=", "max="), value, [few, column], condition)
        if g.chance(0.4):
            g.output([few, column], g.read(old, [few, column]))
        return
    picked = g.read(g.subscripts_into(column.extent, [row.extent]), [row])
    n, end = column.name, column.extent
    places = (column, picked, f"{end} - 1 - {n}", f"({n} + {end} // 2) % ({end})")
    parts = [replace(g.read(target, [row, g.pick(*places)]), rounds=True) for _ in range(2)]
    if g.chance(0.6):
        (other,) = g.fresh([column])
        parts[1] = g.reduce("max", [other], replace(g.read(target, [row, other]), rounds=True))
    g.define(target, [row, column], formula("({} + {})", *parts))


def siblings(g):
    """Unrelated statements, which may share a launch."""
    for _ in range(g.pick(2, 2, 3)):
        g.pick(maps, maps, transposes, rows, columns, scans, scatters, overwrites)(g)


def idioms(g):
    """Integer arithmetic, dense with the patterns that NVIDIA's compilers merge or narrow."""
    row, column = g.index(g.size(256, least=40)), g.index(g.pick("2", "3", "4", "8", "32"))
    types = [g.pick("i32", "i32", "i16", "i16", *INTEGERS)] * 2 + [g.pick("i32", *INTEGERS)]
    shape = [row.extent, column.extent]
    inputs = [g.parameter("input", "int", shape, type=each, data="wide") for each in types]

    def value(scope, depth):
        if depth <= 0 and g.chance(0.12):
            return Node("int", g.pick("0", "1", "(-1)", "100", *(each.name for each in scope)))
        if depth <= 0:
            return g.read(g.pick(*inputs), scope)
        form = g.pick(*forms(IDIOMS))
        parts = [value(scope, depth - g.pick(1, 1, 2)) for _ in range(form.count("I"))]
        return Node("int", form.replace("I", "{}"), tuple(parts))

    for _ in range(8):
        scope = g.fresh([row, column])
        term = value(scope, g.pick(1, 2, 3))
        if g.chance(0.6):
            name = g.pick("max", "min", "max", "min", "sum", "argmax", "argmin")
            inner, ranges = scope.pop(), None
            if g.chance(0.3):
                scope.append(g.index(inner.extent))
                ranges = {inner: f"{inner.name} <= {scope[-1].name}"}
            term = g.reduce(name, [inner], term, ranges)
        g.output(scope, term, type=g.pick("i64", "i32", "i32", "i16", "i16", "i8"))
