"""Seeded cases of each form of the fuzzer's narrow products.

Run as `narrow_cases.py LIBTKC TERMS SEEDS FORM...`, it prints the plans that it checked.
"""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "fuzz/differential"))
from case import Case
from expressions import Generator
from library import Library
from narrow_products import FORMS, write_form
from trial import run_case

MARGIN_BYTES = 512


def narrow_case(form, seed, terms):
    seed += 1000 * list(FORMS).index(form)
    g = Generator(seed, terms)
    write_form(g, form, terms)
    dynamic = frozenset(list(g.sizes)[:1] if g.chance(0.15) else ())
    return Case(seed, form, g.sizes, tuple(g.tensors), (), tuple(g.statements), dynamic)


def main(library_path, terms, seeds, *forms):
    library = Library(library_path)
    for form in forms:
        for seed in range(int(seeds)):
            case = narrow_case(form, seed, int(terms))
            outcome = run_case(library, case, MARGIN_BYTES)
            if outcome.failed:
                sys.exit(
                    f"{outcome.verdict}\n{outcome.details}\n{case.sizes}\n{case.source()}"
                    f"{outcome.report}"
                )
            print(outcome.report)


if __name__ == "__main__":
    main(*sys.argv[1:])
