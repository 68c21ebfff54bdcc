"""Importing MONAI Label without the packages that only its other features need."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import NoReturn

# Label 0.8.5 imports these for DICOMweb, pathology and its own writer. pydicom-seg needs numpy 1 and pydicom 2,
# torchvision needs one build of torch, and itk takes 550 MB.
UNUSED_BY_THE_APP = ("itk", "pydicom_seg", "torchvision", "torchvision.utils")


class _Absent(ModuleType):
    """Can be imported from, and raises on use."""

    def __getattr__(self, name: str) -> "_Absent":
        if name.startswith("__"):
            raise AttributeError(name)
        return _Absent(f"{self.__name__}.{name}")

    def __call__(self, *args: object, **kwargs: object) -> NoReturn:
        raise ImportError(f"this feature of MONAI Label needs {self.__name__}, which pancreaseg serve does not load")


@contextmanager
def without_unused_packages() -> Iterator[None]:
    import monai  # noqa: F401  # first, so that MONAI does not take the packages for installed

    absent = {name: _Absent(name) for name in UNUSED_BY_THE_APP if name not in sys.modules}
    sys.modules.update(absent)
    try:
        yield
    finally:
        for name in absent:
            del sys.modules[name]
