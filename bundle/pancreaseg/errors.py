"""The one error that users are meant to see."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType


class InputError(ValueError):
    """Something that the user can mend. The message names the file, the cause and what to do."""


@contextmanager
def unwrapped() -> Iterator[None]:
    """Raise an InputError or OSError as itself, from under the RuntimeErrors that MONAI wraps round it."""
    try:
        yield
    except RuntimeError as error:
        cause: BaseException | None = error
        while isinstance(cause, RuntimeError):
            cause = cause.__cause__
        if isinstance(cause, InputError | OSError):
            raise cause from None
        raise


@contextmanager
def one_line_exit() -> Iterator[None]:
    """End the process with one line on standard error, where the fault is the user's to mend."""
    try:
        with unwrapped():
            yield
    except (InputError, OSError) as error:
        raise SystemExit(f"pancreaseg: {one_line(error)}") from None


def one_line(error: BaseException) -> str:
    return " ".join(str(error).split()) or type(error).__name__


def require(module: str, extra: str) -> ModuleType:
    """Import a module that needs an optional extra."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f'{error.name} is not installed; in the pancreaseg checkout, run: pip install ".[{extra}]"'
        ) from None
