"""Batches of small problems, in integers: chains, factorisations, tables and butterflies."""

from case import Tensor
from loops import brackets, statement


class Batch:
    """A tensor is its name and its own extents. It has the batch's axes too, first or last."""

    def __init__(self, g):
        self.g = g
        self.batch = [g.size(400, least=200)] + [g.pick("2", "3")] * g.chance(0.2)
        self.extents = [g.pick("2", "3", "4", "5", "6", "8", "12") for _ in range(2)]
        self.is_last, self.own, self.texts = {}, {}, []

    def some_extents(self):
        return [self.g.pick(*self.extents) for _ in range(self.g.pick(0, 1, 1, 2, 2, 2))]

    def arranged(self, name, batch, own):
        return [*own, *batch] if self.is_last[name] else [*batch, *own]

    def parameter(self, role, own):
        is_last = self.g.chance(0.12)
        shape = [*own, *self.batch] if is_last else [*self.batch, *own]
        name = self.g.parameter(role, "int", shape).name
        self.is_last[name], self.own[name] = is_last, own
        return name

    def element(self, name, batch, own):
        return name + brackets(self.arranged(name, batch, own))

    def gather(self, batch, scope):
        g, rows = self.g, self.g.size(300, least=20)
        picked = [each for each in scope if g.chance(0.5)]
        ids = g.subscripts_into(rows, [self.batch[0], *(scope[each] for each in picked)]).name
        table = g.parameter("input", "float", [rows], type="f32", data="small").name
        return f"i32({table}[{ids}{brackets([batch[0], *picked])}])"

    def term(self, batch, scope, tensors):
        """`scope` has the extent of each of the problem's own indices."""
        g = self.g
        name = g.pick(*tensors[-3:]) if tensors and g.chance(0.75) else None
        name = name or self.parameter("input", self.some_extents())
        places, inner, binders = [], dict(scope), []
        for extent in self.own[name]:
            known = [each for each in scope if scope[each] == extent]
            if known and g.chance(0.65):
                index = g.pick(*known)
                places.append(g.pick(*[index] * 4, f"({index} + 1) % {extent}", "0"))
                continue
            places.append(g.name("X"))
            inner[places[-1]] = extent
            binders.append(f"{places[-1]} < {g.pick(extent, extent, extent, *known)}")
        text = self.element(name, batch, places)
        if g.chance(0.5):
            used = [each for each in inner if g.chance(0.6)]
            text += " * " + g.parameter("input", "int", [inner[it] for it in used]).name
            text += brackets(used)
        elif g.chance(0.25):
            text += f" * {self.gather(batch, inner)}"
        return f"{g.pick('sum', 'sum', 'max')}[{', '.join(binders)}]({text})" if binders else text

    def statement(self, name, tensors, is_new=False):
        g = self.g
        batch = [g.name("X") for _ in self.batch]
        scope = {g.name("X"): extent for extent in self.own[name]}
        value = " - ".join(self.term(batch, scope, tensors) for _ in range(g.pick(1, 1, 2)))
        if not is_new:
            return f"{self.element(name, batch, scope)} = {value}"
        outer = [f"{index} < {extent}" for index, extent in zip(batch, self.batch, strict=True)]
        own = [f"{index} < {extent}" for index, extent in scope.items()]
        return f"let {self.element(name, outer, own)} = {value}"

    def let(self, tensors):
        name = self.g.name("L")
        self.is_last[name], self.own[name] = False, self.some_extents()
        self.g.tensors.append(Tensor(name, "let", "int", (*self.batch, *self.own[name])))
        self.texts.append(self.statement(name, tensors, is_new=True))
        return name

    def scatter(self, tensors):
        g, rows, extent = self.g, self.g.size(600, least=200), self.g.pick(*self.extents)
        target = g.parameter("inout", "int", [rows], type="i32").name
        ids = g.subscripts_into(rows, [self.batch[0], extent]).name
        batch, own = [g.name("X") for _ in self.batch], g.name("X")
        binders = zip([*batch, own], [*self.batch, extent], strict=True)
        self.texts.append(
            f"{target}[{ids}[{batch[0]}, {own}]] += {self.term(batch, {own: extent}, tensors)}"
            f" for {', '.join(f'{index} < {end}' for index, end in binders)}"
        )


def chains(g):
    batch = Batch(g)
    tensors = [batch.parameter(g.pick("input", "inout"), batch.some_extents())]
    first = g.tensors[-1]
    for _ in range(g.pick(2, 3, 4, 6)):
        step = g.weighted(let=6, output=2, overwrite=first.role == "inout", scatter=0.7)
        if step == "let":
            tensors.append(batch.let(tensors))
        elif step == "scatter":
            batch.scatter(tensors)
        else:
            name = batch.parameter(step, batch.some_extents()) if step == "output" else first.name
            batch.texts.append(batch.statement(name, tensors))
            tensors.append(name)
    batch.texts.append(batch.statement(batch.parameter("output", batch.some_extents()), tensors))
    g.statements += map(statement, batch.texts)


def factorisations(g):
    """The loops of Cholesky's and Gauss's methods, and of substitution."""
    batch, n = Batch(g), g.pick("2", "3", "4", "5", "6", "8", "12", "20")
    batch.batch[0] = g.size(g.pick(40, 400), least=8)
    a, given = batch.parameter("inout", [n, n]), batch.parameter("input", [n, n])
    outer, (i, j, k) = [g.name("X") for _ in batch.batch], [g.name("X") for _ in range(3)]
    each = ", ".join(f"{index} < {end}" for index, end in zip(outer, batch.batch, strict=True))

    def at(row, column, name=a):
        return batch.element(name, outer, [row, column])

    dot = f"{at(i, j, given)} - sum[{k} < {j}]({at(i, k)} * {at(j, k, g.pick(a, given))})"
    columns = g.pick(f"{j} < {n}", f"{n} > {j} >= 0")
    text = g.pick(
        f"for {columns} {{ {at(i, j)} = {dot} }}",
        f"for {columns} {{ {at(i, k)} -= {at(i, j)} * {at(j, k)} + {at(j, j)} }}",
        f"for {i} < {n} {{ for {j} <= {i} {{ {at(i, j)} = {dot} }} }}",
        f"for {columns} {{ {at(j, i)} -= sum[{j} < {k} < {n}]({at(j, k, given)} * {at(k, i)}) }}",
        f"for {columns} {{ {at(i, k)} -= {at(i, j)} * {at(j, k, g.pick(a, given))}"
        f" for {each}, {j} < {i} < {n}, {j} < {k} {g.pick(f'< {n}', f'<= {i}')} }}",
    )
    g.statements.append(statement(text))


def tables(g):
    """Cells that follow from their neighbours, as in aligning two sequences."""
    batch, sides = Batch(g), [g.size(70, least=20), g.size(70, least=8)]
    batch.batch = [g.size(6)] * g.pick(0, 1, 1)
    names = [batch.parameter("inout", sides) for _ in range(g.pick(1, 1, 2))]
    outer, cell = [g.name("X") for _ in batch.batch], [g.name("X") for _ in sides]

    def near(name):
        places = [f"{index} + {g.pick(-2, -1, -1, 0, 0, 1)}" for index in cell]
        return f"pad({batch.element(name, outer, places)}, 1)"

    given = batch.parameter("input", sides)
    body = " ".join(
        f"{batch.element(name, outer, cell)} = max({near(g.pick(*names))}, {near(name)} - 3)"
        f" + ({near(g.pick(*names))} ^ {near(given)})"
        for name in names
    )
    rows, columns = (
        g.pick(f"{index} < {end}", f"1 <= {index} < {end}", f"{end} > {index} >= 0")
        for index, end in g.random.sample(list(zip(cell, sides, strict=True)), 2)
    )
    g.statements.append(statement(f"for {rows} {{ for {columns} {{ {body} }} }}"))


def butterflies(g):
    """Steps that each mix a few bits of an index, in place."""
    bits = g.random.randint(7, 10)
    size = g.pick(1, 1, 3) << bits
    shape = [*[g.pick("2", "3")] * g.chance(0.3), str(size), *["2"] * g.chance(0.4)]
    name = g.parameter("inout", "int", shape).name
    for _ in range(g.pick(3, 4, 5)):
        indices = [g.name("X") for _ in shape]
        i, k = indices[shape.index(str(size))], g.name("X")
        q, r = g.random.sample(range(bits), 2)

        def at(place, indices=indices, i=i):
            return name + brackets([place if each == i else each for each in indices])

        spread = f"{i} & ~{1 << q | 1 << r} | ({k} & 1) << {q} | ({k} >> 1) << {r}"
        value = g.pick(
            f"({i} >> {q} & 1) == 0 ? {at(i)} + {at(f'{i} ^ {1 << q}')} : {at(f'{i} & ~{1 << q}')}",
            f"{at(f'{i} | {1 << q}')} - 3 * {at(f'{i} ^ {1 << q | 1 << r}')}",
            f"sum[{k} < 4](({k} + ({i} >> {r} & 3)) * {at(spread)})",
        )
        g.statements.append(statement(f"{at(i)} = {value}"))
