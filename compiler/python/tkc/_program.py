"""Programs and their kernels."""

import gc
import operator
import os
import sys
import warnings
import weakref
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, Literal, NamedTuple, TypeVar

from . import _native
from ._errors import ArgumentError, ProgramWarning
from ._tuning import Trial, Tuning, draw_bar
from ._values import may_be_float

Identity = tuple[str, str, int, str]  # a source's characters, name and flags; a kernel's name
FAST_MATH, DETERMINISTIC = 1, 2  # those flags
Made = TypeVar("Made")
DERIVED = "<derived from "  # starts the name of such a source
MOST_MADE = 1024  # by one kernel's _once

_living: "weakref.WeakValueDictionary[Identity, Kernel]" = weakref.WeakValueDictionary()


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
    deterministic: bool

    @cached_property
    def characters(self) -> str:
        """One for each byte, since a framework's graph can hold a string and not bytes."""
        return self.text.decode("latin-1")

    def check(self) -> tuple[list["Kernel"], str]:
        """Its kernels, and the warnings."""
        name = os.fsencode(self.name)
        handle, count, messages = _native.create_program(
            self.text, name, self.fast_math, self.deterministic
        )
        return [Kernel(handle, index, source=self) for index in range(count)], messages

    def __reduce__(self) -> tuple[Any, ...]:
        options: dict[str, Any] = {"fast_math": self.fast_math, "deterministic": self.deterministic}
        return partial(compile, name=self.name, **options), (self.text,)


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
        flags = FAST_MATH * source.fast_math | DETERMINISTIC * source.deterministic
        self._identity = (source.characters, source.name, flags, self.name)
        self._made: dict[Hashable, Any] = {}
        self._names_by_role: dict[tuple[str, ...], tuple[str, ...]] = {}
        _living.setdefault(self._identity, self)

    def _names(self, *roles: str) -> tuple[str, ...]:
        """Of the parameters that have one of these roles."""
        if roles not in self._names_by_role:
            self._names_by_role[roles] = tuple(
                it.name for it in self.parameters if it.role in roles
            )
        return self._names_by_role[roles]

    def _once(self, key: Hashable, make: Callable[[], Made]) -> Made:
        """Keeps what is worked out from this kernel."""
        made: Made | None = self._made.get(key)
        if made is None:
            if len(self._made) >= MOST_MADE:
                self._made.clear()
            made = self._made[key] = make()
        return made

    def _relatives(self, text: bytes) -> list["Kernel"]:
        """The kernels of a source that was derived from this one."""
        source = replace(self._source, text=text, name=f"{DERIVED}{self.name}>")
        return self._once(text, lambda: source.check()[0])

    def _repeatable(self) -> "Kernel":
        """Its twin, whose plans avoid atomic sums where they can."""
        characters, name, flags, _ = self._identity
        twin = characters, name, flags | DETERMINISTIC, self.name
        return self._once("repeatable", lambda: kernel_with(twin))

    def __repr__(self) -> str:
        return f"<kernel {self.signature}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.getitem, (self._source, self.name)

    def __deepcopy__(self, memo: object = None) -> "Kernel":
        """A kernel never changes, so copies of a model may share it."""
        return self

    __copy__ = __deepcopy__

    def gradient_source(self, *wrt: str) -> str:
        """What `tkc grad` prints, for the gradients of these inputs, or of every float one."""
        for name in wrt:
            if name not in self._names("scalar", "input"):
                raise ArgumentError(f"there is no input {name!r} in {self.signature}")
        chosen = [
            it.name in wrt or (it.role == "output" and may_be_float(it.type))
            for it in self.parameters
        ]
        return self._derive(bytes(chosen) if wrt else None, None, None)[0].decode()

    def prepare(self, /, *args: Any, **named: Any) -> Prepared:
        """Compiles and loads what such a call on a GPU needs, without running it."""
        return Prepared(*self._prepare(*args, **named)[:-1])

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


def _call_as_compiled(kernel: Kernel, /, *args: Any, **named: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch is not None and torch.compiler.is_dynamo_compiling():
        from ._torch import call_by_identity

        if any(isinstance(it, torch.Tensor) for it in (*args, *named.values())):
            return call_by_identity(kernel._identity, list(args), named)
    return _native.Kernel.__call__(kernel, *args, **named)


# torch.compile traces the `__call__` that it finds in the class's dictionary, and cannot trace C.
# An assignment would also send every real call through Python, which would slow it by a twentieth.
gc.get_referents(vars(Kernel))[0]["__call__"] = _call_as_compiled


@lru_cache(1024)
def kernel_with(identity: Identity) -> Kernel:
    """The kernel that a graph names, which may have been traced in another process."""
    characters, name, flags, kernel = identity
    text = characters.encode("latin-1")
    source = _Source(text, name, bool(flags & FAST_MATH), bool(flags & DETERMINISTIC))
    return _living.get(identity) or next(it for it in source.check()[0] if it.name == kernel)


class Program:
    """A file's kernels, as attributes, by `program[name]` and by iteration."""

    __slots__ = ("__dict__", "__source", "__weakref__")  # the dictionary holds only kernels

    def __init__(
        self, source: str | bytes, name: str, fast_math: bool, deterministic: bool = False
    ) -> None:
        text = source.encode() if isinstance(source, str) else source
        self.__source = _Source(text, name, bool(fast_math), bool(deterministic))
        kernels, messages = self.__source.check()
        if messages:
            warnings.warn(messages.rstrip(), ProgramWarning, stacklevel=3)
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


def compile(
    source: str | bytes,
    *,
    name: str = "<string>",
    fast_math: bool = False,
    deterministic: bool = False,
) -> Program:
    """Parses and checks source text, which messages call `name`. It needs no GPU."""
    return Program(source, name, fast_math, deterministic)


compile.__module__ = "tkc"  # the name that pickles hold


def load(
    path: str | os.PathLike[str], *, fast_math: bool = False, deterministic: bool = False
) -> Program:
    """Parses and checks a .tk file. It needs no GPU."""
    return Program(Path(path).read_bytes(), os.fspath(path), fast_math, deterministic)
