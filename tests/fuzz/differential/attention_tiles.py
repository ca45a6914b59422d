"""A theme for attentions whose tiles are chosen by data, paged, windowed, wide or in pieces."""

from dataclasses import replace

from expressions import formula
from promises import chosen, spoilt
from themes import softmax_weights


def tiled_attentions(g):
    kind = g.pick("table", "pages", "window", "wide", "pieces")
    g.float_type = "bf16" if kind == "pieces" else g.pick("bf16", "f16")
    g.mixed_types, g.tidy, g.float_data, g.dynamic_shares = False, True, "normal", (0, 0, 0, 0.3)
    page = g.pick(8, 16, 24, 64)
    sizes = {
        "table": (8, g.pick(40, 66), g.random.randint(1024, 1100), 8),
        "pages": (1, g.random.randint(65, 140), page * g.random.randint(3, 400 // page), 16),
        "window": (2, g.random.randint(400, 500), g.random.randint(130, 150), 8),
        "wide": (1, g.pick(8, 16), g.random.randint(70, 130), g.pick(320, 512, 576)),
        "pieces": (1, g.pick(4, 40, 70), g.random.randint(100, 200), g.pick(16, 32, 80)),
    }
    h, i, j, d = (g.index(str(size)) for size in sizes[kind])
    queries, keys = int(i.extent), int(j.extent)
    step = g.pick(1, 1, 2)
    rows = {"pages": [str(keys // page), str(page)], "window": [str(queries + step * keys)]}
    cache = [h, *(g.index(extent) for extent in rows.get(kind, [j.extent])), d]
    tensors = []
    for share in (0.3, 0.7):
        _ = spoilt(g, cache, cache[-2]) if g.chance(share) else g.input("float", cache)
        tensors.append(g.tensors[-1])
    table = g.subscripts_into(cache[1].extent, [cache[1].extent]) if kind == "pages" else None
    blocks = g.subscripts_into("6", ["3", "20"]) if kind == "table" else None
    first = g.pick("0", "0", "5", "{} // 8", "{} // 8") if kind != "window" else "0"

    def row_of(tensor, h, i, j, d):
        if table:
            where = [g.read(table, [f"{j.name} // {page}"]), f"{j.name} % {page}"]
        else:
            where = [f"{i.name} + {step} * {j.name}" if kind == "window" else j]
        return g.read(tensor, [h, *where, d])

    def ranged(scope):
        *_, i, j = scope
        end = f"min({keys}, {i.name} + {keys - 30})" if kind != "window" else keys
        return {j: f"{first.format(i.name)} <= {j.name} < {end}"}

    def masked(i, j, value, otherwise):
        if not blocks:
            return value
        block = g.read(blocks, [f"{i.name} // 64", f"{j.name} // 64"])
        return chosen(f"{block.form} == 1", value, otherwise)

    query, key = g.input("float", [h, i, d]), row_of(tensors[0], h, i, j, d)
    if kind == "pieces":
        query = formula("({} * {})", query, g.input("float", [d], type="f32", declared=""))
        if g.chance(0.5):
            key = formula("({} * {})", key, g.input("float", [d], type="f32", declared=""))
    dot = g.reduce("sum", [d], formula("({} * {})", query, key))
    score = masked(i, j, formula(f"({{}} / sqrt({d.extent}))", dot), "-inf")
    weights, _ = softmax_weights(g, [h, i], j, g.let([h, i, j], score), ranged)
    h, i, j, k, d = g.fresh([h, i, j, j, d])
    weight = replace(g.cast(g.float_type, g.read(weights, [h, i, j])), rescaled=True)
    term = masked(i, j, formula("({} * {})", weight, row_of(tensors[1], h, i, j, d)), "0")
    mixed = g.reduce("sum", [j], term, ranged([i, j]))
    total = g.reduce("sum", [k], g.read(weights, [h, i, k]), ranged([i, k]))
    g.output([h, i, d], formula("({} / {})", mixed, total), type=g.float_type)
