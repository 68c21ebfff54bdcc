"""Pancreas segmentation in CT. Importing this package is cheap: torch and MONAI load on first use."""

from typing import TYPE_CHECKING, Any

from pancreaseg.errors import InputError

if TYPE_CHECKING:
    from pancreaseg.apps.segmenter import Segmenter, measure_mask

__version__ = "0.4.0"
__all__ = ["InputError", "Segmenter", "__version__", "measure_mask"]


def __getattr__(name: str) -> Any:
    if name in ("Segmenter", "measure_mask"):
        import pancreaseg.apps.segmenter as api

        return getattr(api, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
