"""Every exception carries the compiler's own message."""


class Error(Exception):
    """The base of tkc's exceptions."""


class ProgramError(Error):
    """The .tk source is at fault."""


class ArgumentError(Error, TypeError, ValueError):
    """An argument is missing, or its type, shape or device does not fit."""


class BoundsError(Error, IndexError):
    """A stored value depends on an access outside a tensor."""


class OutOfMemoryError(Error, MemoryError):
    """Host or device memory ran out inside tkc."""


class CudaError(Error, RuntimeError):
    """The driver or NVRTC is missing, or one of their calls failed."""


class ProgramWarning(UserWarning):
    """The .tk source is valid, but may not mean what it seems to."""
