"""Draws a whole program from a seed: its theme, its run-time sizes and its names."""

import functools
import math
from pathlib import Path

import attention_tiles
import backward_passes
import batches
import blocks
import byte_caches
import choices
import convolutions
import epilogues
import gathers
import irregular
import labels
import linear_attention
import loops
import marks
import narrow_products
import pipelines
import promises
import ranks
import smooth_loops
import sparse_products
import themes
import vectors
import vocabulary
from case import NAME, Case
from expressions import Generator

KEYWORDS = {"fn", "let", "inout", "for", "if", "true", "false", "inf", "nan"}
# Names that the code generator is likely to want for itself.
LOCALS = """i j k m n t v x y row rows column lane lanes warp tile slot block thread sum max top acc
    partial shared fault scratch value at base offset total tk v_tk max_ max_2 i2 x_ int half"""

LONG_ROW = 200_000  # points, which are enough to spread a row over several blocks
LARGEST_TENSOR = 1 << 23

THEMES = {
    themes.maps: 14,
    themes.transposes: 5,
    themes.stencils: 6,
    pipelines.pipelines: 5,
    themes.groups: 2,
    blocks.scaled_blocks: 2,
    blocks.batch_totals: 1,
    blocks.moved_statistics: 1,
    blocks.folded_edges: 1,
    blocks.picked_rows: 1,
    themes.rows: 14,
    themes.columns: 9,
    themes.softmaxes: 7,
    themes.scans: 6,
    themes.scatters: 8,
    marks.marks: 2,
    labels.labelled_rows: 1,
    irregular.ragged_rows: 3,
    irregular.short_axes: 3,
    irregular.deposits: 2,
    gathers.planes: 2,
    gathers.keyed_reductions: 1,
    gathers.lags: 0.5,
    gathers.rolls: 0.5,
    gathers.running_in_ragged_rows: 1.5,
    themes.contractions: 8,
    themes.projections: 1,
    vectors.vector_products: 1,
    sparse_products.triangles: 0,  # only when asked for, since they are large
    sparse_products.experts: 0,
    themes.convolutions: 2,
    convolutions.spelled_convolutions: 0,  # only when asked for, since its programs are long
    epilogues.reduced_products: 0,  # likewise
    epilogues.f64_products: 0,
    choices.chosen_products: 0,
    narrow_products.narrow_products: 1,
    themes.attentions: 6,
    themes.pairs: 3,
    themes.sequences: 20,
    themes.overwrites: 5,
    themes.siblings: 4,
    loops.loops: 8,
    loops.linear_loops: 2,
    batches.chains: 3,
    batches.factorisations: 1,
    batches.tables: 1,
    batches.butterflies: 1,
    linear_attention.linear_attention: 1,
    smooth_loops.smooth_loops: 0,  # one in six under --gradients; no other judge suits it
    themes.idioms: 0,  # only when asked for, since the shim cannot show what it looks for
    vocabulary.new_words: 8,
    vocabulary.draws: 2,
    vocabulary.statistics: 2,
    vocabulary.calls: 4,
    vocabulary.any_axes: 4,
    ranks.orders: 4,
    ranks.rank_filters: 1,
    promises.quotients: 5,
    promises.cancellations: 2,
    promises.masked_attentions: 3,
    backward_passes.backward_passes: 1,
    byte_caches.byte_caches: 1,
    promises.masked_products: 2,
    promises.masked_reductions: 3,
    promises.long_sums: 1,
    promises.bad_gathers: 2,
    promises.bad_operands: 1,
    attention_tiles.tiled_attentions: 0,  # only when asked for, since its programs are large
}
MAY_HAVE_LONG_ROWS = (
    themes.rows,
    themes.columns,
    themes.softmaxes,
    themes.scans,
    themes.scatters,
    ranks.orders,
)


@functools.cache
def hostile_names():
    names = (Path(__file__).parents[2] / "names/hostile.txt").read_text().split()
    return [name for name in names if name not in KEYWORDS]


def generate(seed, budget, theme=None):
    """A skewed read can span far more than its loops do, so such a program is drawn again."""
    while True:
        case = draw(seed, budget, theme)
        sizes = [math.prod(map(case.value, each.shape)) for each in case.parameters()]
        if max(sizes) <= max(LARGEST_TENSOR, 4 * budget):
            return case
        seed += 1 << 32


def draw(seed, budget, theme):
    g = Generator(seed, budget)
    drawn = g.random.choices(list(THEMES), list(THEMES.values()))[0]
    theme = next((each for each in THEMES if each.__name__ == theme), drawn)
    if theme in MAY_HAVE_LONG_ROWS and g.chance(0.1):
        g.budget, g.few_rows = LONG_ROW, True
    theme(g)
    last = g.tensors[-1]
    if last.role == "let" or not any(each.role in ("output", "inout") for each in g.tensors):
        last = [each for each in g.tensors if each.role == "let"][-1]
        indices = [g.index(extent) for extent in last.shape]
        g.output(indices, g.read(last, indices))
    share = g.pick(*g.dynamic_shares)
    dynamic = frozenset(size for size in g.sizes if g.chance(share))
    renamed = {}
    if g.chance(0.25):
        # A function would hide the built-in of its name, and a type variable the type.
        forms = " ".join(node.form for each in g.statements for node in each.walk())
        names = sorted({name for name in NAME.findall(forms) if name[0] in "PLXS"} | {"K0"})
        pool = sorted({*LOCALS.split(), *g.random.sample(hostile_names(), 30)})
        pool = [name for name in pool if not NAME.fullmatch(name.upper())]
        renamed = dict(zip(names, g.random.sample(pool, len(pool)), strict=False))
    parts = (g.sizes, tuple(g.tensors), tuple(g.functions), tuple(g.statements))
    return Case(seed, theme.__name__, *parts, dynamic, renamed, is_called=g.is_called, axes=g.axes)
