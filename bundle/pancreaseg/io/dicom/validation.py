"""Turning off pydicom's validation for the current thread alone.

A validation warning quotes the malformed value, which may be a patient's name. pydicom's validation mode, its logger
and Python's warning filters are all process-wide, so each is made to consult one context variable. Outside
`suppress_validation`, and in every other thread, they behave as the host program configured them.
"""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from pydicom import config

_is_suppressed = ContextVar("is_dicom_validation_suppressed", default=False)


class _ContextAwareSettings(config.Settings):
    @property
    def reading_validation_mode(self) -> int:
        return config.IGNORE if _is_suppressed.get() else super().reading_validation_mode

    @reading_validation_mode.setter
    def reading_validation_mode(self, value: int) -> None:
        self._reading_validation_mode = value


class _ContextAwareCategory(type):
    def __subclasscheck__(cls, subclass: type) -> bool:
        return _is_suppressed.get()


class _SuppressedWarning(Warning, metaclass=_ContextAwareCategory):
    """A filter category that matches every warning inside `suppress_validation`, and none outside it."""


config.settings.__class__ = _ContextAwareSettings
logging.getLogger("pydicom").addFilter(lambda record: not _is_suppressed.get())


@contextmanager
def suppress_validation() -> Iterator[None]:
    """Accept malformed DICOM values with no warning or log record. Also usable as a decorator."""
    if not warnings.filters or warnings.filters[0][2] is not _SuppressedWarning:  # the first matching filter applies
        warnings.simplefilter("ignore", _SuppressedWarning)
    token = _is_suppressed.set(True)
    try:
        yield
    finally:
        _is_suppressed.reset(token)
