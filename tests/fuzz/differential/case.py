"""A generated program, with all that it takes to run it again."""

import random
import re
from dataclasses import dataclass, field

from precision import exact_statements, is_correctly_rounded, parts_are_exact

FLOATS = ("f16", "bf16", "f32", "f64")
INTEGERS = ("i8", "u8", "i16", "u16", "i32", "u32", "i64")

# A made-up name is a letter for its role and a number: Kernel, fuNction, function Argument,
# Parameter, Let, indeX, Size, Type variable. A ! after an index marks a subscript that is just it.
NAME = re.compile(r"\b[KNAPLXST]\d+\b")

# Moves a float by some units in its last place, flushes an f32 that underflows if `flushes`, or
# overflows a term that is large enough for a partial sum to.
# Adding 1e-10 to 1 changes only an f64.
JITTER = """
fn jitter(v, place, common, scale, terms, flushes) =
  let mixed = (place ^ place >> 7) * 0x2545f4914f6cdd1d;
  let steps = ((mixed >> 40) % 16 * 2 - 15) * scale + common;
  let single = v - v + 1 + 1e-10 == 1;
  let unit = single ? v * 5e-7 : v * 1e-15;
  let underflows = flushes && single && abs(v) < 1.1754943e-38 && steps < 8;
  let overflows = !isfinite(v * terms) && steps > 0;
  !isfinite(v) ? v : v == 0 ? v * steps : underflows ? v * 0 : overflows ? v * terms
    : v + unit * steps
"""
LAST_PLACE = {"f16": 150, "bf16": 1200}  # as a jitter's scale
COARSE_JITTERS = 32  # later ones move a value by about one last place, as `==` may need
FINE_SCALE = 0.02
SMALLEST_F16 = 2**-14  # with all its digits
HAS_FAST_FORM = re.compile(r"/|\*\*|\b(r?sqrt|exp|log|sigmoid|erf|pow|sin|cos|tan|mean)")


def kind_of(type_):
    return "float" if type_[0] == "f" or type_ in FLOATS else "bool" if type_ == "bool" else "int"


@dataclass(frozen=True)
class Node:
    """An expression or a statement: `form` has a {} for each of `parts`."""

    kind: str  # "bool", "int" or "float"; "fixed" for what shrinking must leave alone
    form: str
    parts: tuple = ()
    rounds: bool = False  # whether its value may differ from the evaluator's in the last places
    terms: str = "0"  # if it is a term of a float reduction or update: how many there may be
    narrowed: str = ""  # the 16-bit type that it is about to be rounded to, if any
    rescaled: bool = False  # a cast of an exponential, which may be scaled before it and back after
    magnifies: bool = False  # whether the last digits of its parts decide its first ones
    spread: int = 1  # how many times the usual rounding error it may have
    gathers: bool = False  # a read of an input, with a subscript that comes from data
    binders: tuple = ()  # (index, extent): {binders} in `form` lists them

    def walk(self):
        yield self
        for part in self.parts:
            yield from part.walk()

    def is_constant(self):
        return not any(re.search(r"\b[APLX]\d+\b|\b[fiubT]f?\d+\(", n.form) for n in self.walk())

    def free_indices(self):
        found = set(re.findall(r"\bX\d+", self.form))
        found = found.union(*(part.free_indices() for part in self.parts))
        return found - {index for index, _ in self.binders}


@dataclass(frozen=True)
class Tensor:
    name: str
    role: str  # "scalar", "input", "inout", "output" or "let"
    kind: str
    shape: tuple = ()  # size expressions
    type: str = ""
    declared: str = ""  # the type variable that stands for `type`, if any
    data: str = "small"  # a recipe of arrays.py
    limit: str = "0"  # of data that are subscripts, or the number that a recipe starts from
    layout: str = "dense"
    axis: int = 0  # along which data are spoilt


@dataclass(frozen=True)
class Case:
    seed: int
    theme: str
    sizes: dict
    tensors: tuple
    functions: tuple
    statements: tuple
    dynamic: frozenset = frozenset()
    renamed: dict = field(default_factory=dict)
    pads_gathers: bool = False  # with NaN, to say what a launch gives along with its bounds error
    is_called: bool = False  # the first kernel only calls the program
    axes: str = ""  # a size that is declared with `...` wherever it is the first such dimension

    def axes_dimension(self, tensor):
        """None unless an input gives the axes."""
        given = any(self.axes in each.shape for each in self.parameters() if each.role != "output")
        is_size = given and self.axes in self.sizes
        return tensor.shape.index(self.axes) if is_size and self.axes in tensor.shape else None

    def shape_in_memory(self, tensor):
        shape = [self.value(extent) for extent in tensor.shape]
        if self.axes and (at := self.axes_dimension(tensor)) is not None:
            whole = shape[at]
            first = next((n for n in (3, 2, 5, 7) if whole % n == 0), 1)
            second = 2 if whole // first % 2 == 0 else 1
            shape[at : at + 1] = first, whole // first // second, second
        return shape

    def value(self, size):
        return eval(size, {}, self.sizes)

    def spelling(self, name):
        return self.renamed.get(name, name if name[0] in "ST" else name.lower())

    def parameters(self):
        used = set(NAME.findall(" ".join(map(Printer(self).text, self.statements))))
        found = [each for each in self.tensors if each.name in used and each.role != "let"]
        return sorted(found, key=lambda each: each.role == "output")

    def source(self, jitter=None):
        """With a seed for `jitter`, a program whose every rounding is somewhat off."""
        text = Printer(self, jitter).program()
        return NAME.sub(lambda name: self.spelling(name[0]), re.sub(r"(X\d+)!", r"\1", text))

    def used_sizes(self):
        return sorted(set(re.findall(r"\bS\d+", Printer(self).program())))


class Printer:
    def __init__(self, case, jitter=None):
        self.case = case
        self.random = None if jitter is None else random.Random(jitter)
        self.is_fine = self.random and jitter >= COARSE_JITTERS
        self.fast_forms = self.random and HAS_FAST_FORM.search(Printer(case).program())

    def text(self, node, is_exact=False):
        parts = [self.text(part, parts_are_exact(node, is_exact)) for part in node.parts]
        binders = ", ".join(
            self.binder(index, extent, " ".join(parts) + node.form)
            for index, extent in node.binders
        )
        text = node.form.format(*parts, binders=binders)
        if self.case.pads_gathers and node.gathers and node.kind == "float":
            text = f"pad({text}, nan)"
        if not self.random or (node.kind != "float" and node.terms == "0"):
            return text
        if node.rescaled and node.form == "f16({})" and self.random.random() < 0.5:
            # Against a maximum so far, a subnormal weight is larger, and rounds on another grid.
            factor = self.random.choice([1.5, 3.0, 1024.0])
            other = f"f32(f16(({parts[0]}) * {factor})) / {factor}"
            text = f"(abs({parts[0]}) < {SMALLEST_F16} ? {other} : {text})"
        if node.terms != "0" and node.is_constant():
            # A constant would be jittered as an f64, whatever type its sum has.
            in_f32 = node.narrowed in FLOATS[:3]
            text = f"f32({text})" if in_f32 else f"({text}) * (i32(1) / 1)"
        return self.jittered(node, text if node.kind == "float" else f"({text}) * 1.0", is_exact)

    @staticmethod
    def binder(index, extent, scope):
        if index in NAME.findall(extent):
            return extent
        return index if f"{index}!" in scope and int(index[1:]) % 8 else f"{index} < {extent}"

    def jittered(self, node, text, is_exact):
        terms = self.case.value(node.terms)
        scale = LAST_PLACE.get(node.narrowed, 0) if self.fast_forms and not is_exact else 0
        rounds = node.rounds and not (is_exact and is_correctly_rounded(node))
        if not (rounds or terms or scale):
            return text
        indices = sorted(node.free_indices())
        place = "".join(f" + {index} * {self.random.getrandbits(24) | 1}" for index in indices)
        # The errors of a long sum can all have one sign.
        common = self.random.randint(-8, 8) * 2 * (terms // 128)
        place = f"{self.random.getrandbits(40)}{place}"
        flushes = "true" if terms or not is_exact else "false"
        scale = FINE_SCALE if self.is_fine else scale or node.spread
        return f"jitter({text}, {place}, {common}, {scale}, {terms or 1}, {flushes})"

    def program(self):
        statements = zip(self.case.statements, exact_statements(self.case.statements), strict=True)
        body = "".join(f"  {self.text(*each)}\n" for each in statements)
        functions = [JITTER] if self.random else []
        for function in reversed(self.case.functions):
            if NAME.search(function.form)[0] in NAME.findall(body + "".join(functions)):
                functions.append(self.text(function) + "\n")
        lists = {False: [], True: []}
        for each in self.case.parameters():
            at = self.case.axes_dimension(each) if self.case.axes else None
            dimensions = ["..." * (d == at) + extent for d, extent in enumerate(each.shape)]
            shape = f"[{', '.join(dimensions)}]" if each.shape or each.role == "input" else ""
            prefix = "inout " if each.role == "inout" else ""
            text = f"{prefix}{each.name}: {each.declared or each.type}{shape}"
            lists[each.role == "output"].append(text)
        signature = f"({', '.join(lists[False])})"
        signature += f" -> ({', '.join(lists[True])})" if lists[True] else ""
        extra = set(re.findall(r"\bS\d+", body)) - set(NAME.findall(signature))
        extra = sorted(extra | set(re.findall(r"\bT\d+", signature)))
        brackets = f"[{', '.join(extra)}]" if extra else ""
        callee = f"kernel K0{brackets}{signature} {{\n{body}}}\n"
        if not self.case.is_called:
            return "".join(functions) + callee
        names = sorted(set(re.findall(r"\b[ST]\d+", brackets + signature)))
        return (
            f"{''.join(functions)}kernel K1{brackets}{signature} {{\n{self.call(names)}}}\n{callee}"
        )

    def call(self, names):
        """Some results go straight to their outputs, and in other programs by way of lets."""
        parameters = self.case.parameters()
        outputs = [each for each in parameters if each.role == "output"]
        arguments = [each.name for each in parameters if each.role != "output"]
        call = f"K0({', '.join(arguments + [f'{name} = {name}' for name in names])})\n"
        if not outputs or self.case.seed % 2:
            return f"  {', '.join(each.name for each in outputs)}{' = ' * bool(outputs)}{call}"
        text = f"  let {', '.join(f'result_{each.name[1:]}' for each in outputs)} = {call}"
        for each in outputs:
            place = ", ".join(f"place_{d}" for d in range(len(each.shape)))
            text += f"  {each.name}[{place}] = result_{each.name[1:]}[{place}]\n"
        return text
