"""Programs and their kernels."""

import operator
import os
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, NamedTuple

from . import _native
from ._errors import ArgumentError, ProgramWarning
from ._tuning import Trial, Tuning, draw_bar


class Parameter(NamedTuple):
    name: str
    role: Literal["scalar", "input", "inout", "output"]
    type: str  # "bf16", or a type variable's name
    shape: tuple[str, ...]  # ("M", "2 * R")


class Prepared(NamedTuple):
    launches: int
    operations: float  # these two are the least that the mathematics needs
    bytes: float
    plan: str


@dataclass(frozen=True)
class _Source:
    """Unpickles as its Program. Pickles hold only public calls, so later releases can read them."""

    text: bytes
    name: str
    fast_math: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(compile, name=self.name, fast_math=self.fast_math), (self.text,)


class Kernel(_native.Kernel):
    """Call it with tensors and scalars, by position or by name, to get its outputs.

    An output, a size or a type variable may be given by its own name.
    """

    def __init__(self, program: object, index: int, *, source: _Source) -> None:
        self._source = source
        self.name, self.signature, parameters, sizes, type_variables = self._describe()
        self.parameters = tuple(Parameter(*it[:3], tuple(it[3])) for it in parameters)
        self.sizes = tuple(sizes)
        self.type_variables = tuple(type_variables)

    def __repr__(self) -> str:
        return f"<kernel {self.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._source, self.name)

    def __deepcopy__(self, memo: object = None) -> "Kernel":
        """A kernel never changes, so copies of a model may share it."""
        return self

    __copy__ = __deepcopy__

    def prepare(self, /, *args: Any, **named: Any) -> Prepared:
        """Compiles and loads what such a call on a GPU needs, without running it."""
        return Prepared(*self._prepare(*args, **named))

    def tune(self, /, *args: Any, seconds: float = 10, **named: Any) -> Tuning:
        """Finds the fastest schedule for such a call on a GPU, which later calls then take.

        It writes to no argument. The choice is kept in the disk cache, for other processes too.
        """
        if not seconds > 0:
            raise ArgumentError(f"the seconds to tune must be positive, not {seconds}")
        trials = []

        def note(progress: float, *trial: Any) -> None:
            trials.append(Trial(*trial))
            draw_bar(progress)

        draw_bar(0)
        try:
            return Tuning(*self._tune(seconds, note, args, named), tuple(trials))
        finally:
            draw_bar(None)


class Program:
    """A file's kernels, as attributes, by `program[name]` and by iteration."""

    __slots__ = ("__dict__", "__source", "__weakref__")  # the dictionary holds only kernels

    def __init__(self, source: str | bytes, name: str, fast_math: bool) -> None:
        text = source.encode() if isinstance(source, str) else source
        handle, count, messages = _native.create_program(text, os.fsencode(name), fast_math)
        if messages:
            warnings.warn(messages.rstrip(), ProgramWarning, stacklevel=3)
        self.__source = _Source(text, name, fast_math)
        kernels = (Kernel(handle, index, source=self.__source) for index in range(count))
        vars(self).update((kernel.name, kernel) for kernel in kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.__source.__reduce__()

    def __deepcopy__(self, memo: object = None) -> "Program":
        return self

    __copy__ = __deepcopy__

    def __getattr__(self, name: str) -> Kernel:
        raise AttributeError(f"there is no kernel {name!r} among {list(vars(self))}")

    def __getitem__(self, name: str) -> Kernel:
        kernel: Kernel = vars(self)[name]
        return kernel

    def __contains__(self, name: str) -> bool:
        return name in vars(self)

    def __iter__(self) -> Iterator[Kernel]:
        return iter(vars(self).values())

    def __repr__(self) -> str:
        return f"<program of {', '.join(vars(self))}>"


def compile(source: str | bytes, *, name: str = "<string>", fast_math: bool = False) -> Program:
    """Parses and checks source text, which messages call `name`. It needs no GPU."""
    return Program(source, name, fast_math)


compile.__module__ = "tkc"  # the name that pickles hold


def load(path: str | os.PathLike[str], *, fast_math: bool = False) -> Program:
    """Parses and checks a .tk file. It needs no GPU."""
    return Program(Path(path).read_bytes(), os.fspath(path), fast_math)
