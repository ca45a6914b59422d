"""Themes that press on what the language promises of floats. Random data seldom lands there."""

from dataclasses import replace

from case import Node
from expressions import formula
from themes import favour_tensor_cores, matrix_sizes, softmax_weights

# For each of these, some multiple times the rounded reciprocal is not whole.
DIVISORS = (7, 7, 15, 41, 41, 47, 55, 61, 97)
LONG_SUM = 600_000  # terms
LONG_SUM_SPREAD = 4  # as a jitter's scale: sums of a fixed length stay within it


def exactly(form, *parts):
    """Arithmetic that its data keeps from rounding, or that every compiler rounds alike."""
    return Node("float", form, parts)


def exact_reduction(g, name, index, term):
    """Of small whole numbers, which have one sum in any order."""
    return replace(g.reduce(name, [index], term), parts=(term,), rounds=False)


def use_16_bits(g):
    g.float_type, g.mixed_types = g.weighted(bf16=4, f16=4, f32=1), False


def whole_quotient(g, scope):
    """A quotient that is often a whole number, or half of one."""
    divisor = str(g.pick(*DIVISORS))

    def multiples(indices):
        type_ = g.pick("f32", "f32", "f32", g.float_type)
        return g.input("float", indices, type=type_, declared="", data="multiples", limit=divisor)

    top = g.weighted(data=6, index=2, sum=1, product=1, mean=1, scaled=2)
    if top == "mean":
        k = g.index(divisor)
        return exact_reduction(g, "mean", k, multiples([*scope, k]))
    if top == "scaled":  # as in quantising a row
        row, (*outer, k) = multiples(scope), g.fresh(scope)
        largest = exact_reduction(
            g, "max", k, exactly("abs({})", g.read(g.tensors[-1], [*outer, k]))
        )
        scale = g.let(outer, formula("({} / 12)", largest))
        return formula("({} / {})", row, g.read(scale, scope[:-1]))
    if top == "index":
        dividend = Node("int", f"({scope[-1].name} % 16 * {divisor})")
    elif top == "sum":
        k = g.index(g.size(8))
        dividend = exact_reduction(g, "sum", k, multiples([*scope, k]))
    elif top == "product":
        k, divisor = g.index(g.pick("16", "32")), "7"
        factors = [g.input("float", [*each, k], data="small") for each in (scope[:-1], scope[-1:])]
        dividend = exact_reduction(g, "sum", k, exactly("({} * {})", *factors))
    else:
        dividend = multiples(scope)
    spelling = g.weighted(literal=3, size=1, tensor=3)
    if spelling == "tensor":
        along = g.pick([], scope[:-1], scope[:-1], scope)
        below = g.input("float", along, type="f32", declared="", data="level", limit=divisor)
    elif spelling == "size":
        g.sizes[name := g.name("S")] = int(divisor)
        below = Node("int", name)
    else:
        below = Node("int", divisor)
    return formula("({} / {})", dividend, below)


def passed_on(g, scope, make, output_type):
    """What `make` gives for a scope, reached directly or through a let, an output or a cast."""
    way = g.weighted(directly=5, let=3, output=1, cast=1)
    if way in ("let", "output"):
        inner = g.fresh(scope)
        value = make(inner)
        held = g.let(inner, value) if way == "let" else g.output(inner, value, type=output_type)
        return g.read(held, scope)
    return g.cast("f32", make(scope)) if way == "cast" else make(scope)


def quotients(g):
    """Whole quotients, and built-ins at their special points, where a small error is a big step."""
    use_16_bits(g)
    scope = g.indices(g.pick(1, 2, 2), g.budget / 16)

    def make(scope):
        if g.chance(0.85):
            return whole_quotient(g, scope)
        x = g.input("float", scope, data="small")
        if g.chance(0.5):
            return formula("(1 + {})", formula("erf({})", x))
        return formula(g.pick("exp({})", "sigmoid({})"), exactly("({} * 30)", x))

    value, level = passed_on(g, scope, make, g.float_type), g.pick(0, 1, 1, 2, 3, 3, 6)
    use = g.weighted(rounding=5, integer=2, bool=1, comparison=3, argmax=2, subscript=2)
    if use == "rounding":
        result = exactly(g.pick("floor", "ceil", "ceil", "trunc", "round") + "({})", value)
    elif use == "integer":
        result = g.cast(g.pick("i32", "i64", "i8", "u8"), value)
    elif use == "bool":
        result = Node("bool", "bool({})", (formula(f"({{}} - {level})", value),))
    elif use == "comparison":
        result = Node("bool", f"({{}} {g.pick('<', '<=', '>', '>=', '==')} {level})", (value,))
    elif use == "argmax":  # the terms that reach the level are tied
        name, limit = g.pick(("argmax", "min"), ("argmin", "max"))
        term = formula(f"{limit}(abs({{}}), {level})", value)
        result = g.reduce(name, [scope.pop()], term)
    else:
        table = g.parameter("input", "float", ["16"], data="normal")
        result = g.read(table, [Node("int", "{} % 16", (g.cast("i64", value),))])
    if result.kind != "float":
        result = exactly("({} * 1.0)", result)
    g.output(scope, g.around(result, scope, g.chance(0.2)), type=g.float_type)


def cancellations(g):
    """Only the last digits of a built-in or a quotient are kept, or a tiny one is magnified."""
    use_16_bits(g)
    scope = g.indices(g.pick(1, 2), g.budget / 8)
    source = g.parameter("input", "float", [each.extent for each in scope], data="normal")

    def built_in(name, argument):
        def make(scope):
            x = exactly(argument, g.read(source, scope))
            if name != "cdf":
                return formula(name + "({})", x)
            return exactly("(0.5 * (1 + {}))", formula("erf({})", x))

        # A faster form may tip a rounding to 16 bits, whatever follows it.
        return passed_on(g, scope, make, "f32") if g.chance(0.5) else make(scope)

    form = g.weighted(difference=5, remainder=2, tiny=3)
    if form == "remainder":
        value = formula(f"({{}} - {g.pick(1, 2, 3, 6)})", whole_quotient(g, scope))
    elif form == "difference":
        name, width = g.pick("cdf", "cdf", "cdf", "sigmoid", "exp"), g.pick(1024, 4096, 16384)
        ends = [built_in(name, f"({sign}{{}} / {width})") for sign in ("", "-")]
        value = formula("({} - {})", *ends)
    else:  # f32 holds these values only as subnormal numbers
        tiny = built_in(g.pick("sigmoid", "sigmoid", "exp"), "(clamp({}, -4, 4) - 90)")
        value = formula(g.pick("log({})", "log({})", "log2({})", "sqrt({})"), tiny)
    g.output(scope, replace(value, magnifies=True), type=g.float_type)


def spoilt(g, indices, along):
    """A read of a new input that is NaN or infinite at some places of the index `along`."""
    return g.input("float", indices, data="spoilt", axis=indices.index(along))


def random_mask(g, rows, extent):
    """Gives a function from a row's indices and a column to the comparisons that let it in."""
    i_extent = rows[-1].extent
    kind = g.weighted(causal=3, reverse=1, window=1, length=3, row_length=1, packed=2, fixed=1)
    if i_extent != extent and kind in ("causal", "reverse", "window", "packed"):
        kind = g.pick("length", "row_length")
    owners = {"length": slice(0, -1), "row_length": slice(None), "packed": slice(-1, None)}
    if kind in owners:
        shape = [each.extent for each in rows[owners[kind]]]
        data = "offsets" if kind == "packed" else "subscripts"
        ends = g.parameter("input", "int", shape, type="i32", data=data, limit=extent)

    def mask(rows, column):
        i, j = rows[-1].name, column.name
        end = g.read(ends, rows[owners[kind]]).form.replace("!", " + 0") if kind in owners else ""
        return {
            "causal": f"{j} <= {i}",
            "reverse": f"{i} <= {j} < {extent}",
            "window": f"max(0, {i} - 20) <= {j} <= {i}",
            "packed": f"min({end}, {i}) <= {j} <= {i}",
            "fixed": f"{j} < ({extent}) * 2 // 3",
        }.get(kind, f"{j} < {end}")

    return mask


def chosen(condition, value, otherwise="0"):
    return Node("float", f"({condition} ? {{}} : {otherwise})", (value,))


def masked_attentions(g):
    """Keys and values that a query does not attend to are NaN or infinite."""
    favour_tensor_cores(g, 0.85)
    g.float_data = "normal"
    heads, d = g.indices(g.pick(0, 1, 1), 3), g.index(g.pick("16", "32", "32", "64"))
    i = g.index(g.pick(g.size(4), g.size(64, least=16), g.size(130, least=65)))
    j = g.index(i.extent if g.value(i.extent) > 4 and g.chance(0.6) else g.size(100, least=20))
    mask, spelling = random_mask(g, [*heads, i], j.extent), g.weighted(range=4, select=2, both=1)

    def ranged(scope):
        return None if spelling == "select" else {scope[-1]: mask(scope[:-1], scope[-1])}

    key = spoilt(g, [*heads, j, d], j) if g.chance(0.4) else g.input("float", [*heads, j, d])
    term = formula("({} * {})", g.input("float", [*heads, i, d]), key)
    score = formula(f"({{}} / sqrt({d.extent}))", g.reduce("sum", [d], term))
    if spelling == "select":
        score = chosen(mask([*heads, i], j), score, "-inf")
    weights, _ = softmax_weights(g, [*heads, i], j, g.let([*heads, i, j], score), ranged)
    *outer, j, k, d = g.fresh([*heads, i, j, j, d])
    weight = replace(g.cast(g.float_type, g.read(weights, [*outer, j])), rescaled=True)
    value = spoilt(g, [*outer[:-1], j, d], j)
    term = formula(
        "({} * {})", weight, chosen(mask(outer, j), value) if spelling == "both" else value
    )
    term = chosen(mask(outer, j), term) if spelling == "select" else term
    mixed = g.reduce("sum", [j], term, ranged([*outer, j]))
    total = g.reduce("sum", [k], g.read(weights, [*outer, k]), ranged([*outer, k]))
    g.output([*outer, d], formula("({} / {})", mixed, total), type=g.float_type)


def masked_products(g):
    """A matrix product leaves out the terms whose factors are NaN or infinite."""
    favour_tensor_cores(g, 0.6)
    batch = g.indices(g.pick(0, 0, 1), 3)
    m, n, k = matrix_sizes(g, 3, 4 * g.room(batch))
    spelling = g.weighted(range=4, term=3, factors=2, factor=2, result=2)
    column = n if spelling == "result" else k
    if g.chance(0.6):
        m = g.index(column.extent)
    mask = random_mask(g, [*batch, m], column.extent)([*batch, m], column)
    left, right = [*batch, *g.pick((m, k), (m, k), (k, m))], [*batch, *g.pick((k, n), (n, k))]
    if spelling == "factor":
        factors = [chosen(mask, spoilt(g, left, k)), g.input("float", right, data="normal")]
    else:
        left = (
            spoilt(g, left, k)
            if column == k and g.chance(0.5)
            else g.input("float", left, data="normal")
        )
        factors = [left, spoilt(g, right, column)]
    factors = [chosen(mask, each) for each in factors] if spelling == "factors" else factors
    term = formula("({} * {})", *factors)
    term = chosen(mask, term) if spelling == "term" else term
    product = g.reduce("sum", [k], term, {k: mask} if spelling == "range" else None)
    product = chosen(mask, product) if spelling == "result" else product
    g.output([*batch, *g.pick((m, n), (m, n), (n, m))], product, type=g.float_type)


def masked_reductions(g):
    """A reduction or an update leaves out the terms that are NaN or infinite."""
    g.float_data = "normal"
    batch = g.indices(g.pick(0, 0, 1), 4)
    k = g.index(g.size(g.room(batch) ** 0.6, least=8))
    i = g.index(k.extent if g.chance(0.5) else g.size(g.room([*batch, k]), least=2))
    rows = [*batch, i]
    mask = random_mask(g, rows, k.extent)(rows, k)
    term = spoilt(g, g.pick([*rows, k], [k, *rows], [*batch, k], [*batch, k]), k)
    if g.chance(0.4):
        term = formula("({} * {})", term, g.input("float", g.pick([k], rows, [*rows, k])))
    spelling = g.weighted(range=4, select=3, update=1)
    if spelling == "update":
        start = g.fresh(rows)
        target = g.output(start, Node("float", "0.0"), type=g.float_type)
        g.update(target, rows, g.pick("+=", "max="), term, [*rows, k], Node("bool", f"({mask})"))
        return
    name = g.pick("sum", "sum", "sum", "mean", "max", "min", "argmax")
    if spelling == "select":
        term = chosen(mask, term, {"max": "-inf", "argmax": "-inf", "min": "inf"}.get(name, "0"))
    g.output(rows, g.reduce(name, [k], term, {k: mask} if spelling == "range" else None))


def long_sums(g):
    """Equal terms, whose roundings all lean one way. The plan may or may not know their number."""
    g.float_type, g.mixed_types, g.tidy = "f32", False, True
    beside = g.indices(g.pick(0, 0, 1), 4)
    g.budget, length = LONG_SUM, g.name("S")
    g.sizes[length] = g.random.randint(g.room(beside) // 2, g.room(beside))
    k, level = g.index(length), g.pick("0.1", "0.3", "0.7", "1.1")
    term = g.input("float", g.pick([*beside, k], [k, *beside]), data="level", limit=level)
    if g.chance(0.3):
        term = exactly("({} * {})", term, g.input("float", [k], data="level", limit="1"))
    known, scope, ranges = g.weighted(size=3, end=2, segments=3), beside, None
    if known == "end":
        end = g.parameter(
            g.pick("scalar", "input"), "int", (), type="i32", data="level", limit=length
        )
        ranges = {k: f"{k.name} < {end.name}"}
    elif known == "segments":
        scope = [segment := g.index(g.pick("1", "2")), *beside]
        shape = [f"{segment.extent} + 1"]
        ends = g.parameter("input", "int", shape, type="i32", data="offsets", limit=length).name
        ranges = {k: f"{ends}[{segment.name} + 0] <= {k.name} < {ends}[{segment.name} + 1]"}
    total = g.reduce(g.pick("sum", "mean"), [k], term, ranges)
    g.output(scope, replace(total, parts=(term,), spread=LONG_SUM_SPREAD), type="f32")
    g.dynamic_shares = (0, 1, 1, 1)


def stray_label(g, row, limit):
    """A subscript from data that may be outside its tensor, as a label of -100 is."""
    g.may_fault, g.float_data, type_ = False, "normal", g.pick("i32", "i64")
    return g.input("int", [row], type=type_, data="stray", limit=limit)


def bad_gathers(g):
    i, d = g.indices(2, g.budget / 8)
    v = g.index(g.size(64, least=2))
    label, use = stray_label(g, i, v.extent), g.weighted(rows=3, loss=3, bag=2)
    if use == "loss":
        logits = g.parameter("input", "float", [i.extent, v.extent])
        total = g.reduce("sum", [v], formula("exp({})", g.read(logits, [i, v])))
        scope, value = [i], formula("(log({}) - {})", total, g.read(logits, [i, label]))
    else:
        table = g.parameter("input", "float", [v.extent, d.extent])
        scope, value = [i, d], g.read(table, [label, d])
    if use == "bag":
        scope, value = [d], g.reduce(g.pick("sum", "mean", "max"), [i], value)
    g.output(scope, g.around(value, scope, g.chance(0.3)), type=g.float_type)


def bad_operands(g):
    """A matrix product gathers the rows of one operand."""
    favour_tensor_cores(g, 0.6)
    (m, n, k), rows = matrix_sizes(g, 3, 4 * g.budget), g.size(64, least=2)
    label = stray_label(g, m, rows)
    row = g.read(g.parameter("input", "float", [rows, k.extent]), [label, k])
    product = g.reduce("sum", [k], formula("({} * {})", row, g.input("float", [n, k])))
    g.output([m, n], product, type=g.float_type)
