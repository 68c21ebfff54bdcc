"""A quicker start for a process that only segments. What is left out here stays out, so only the command does this."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

# MONAI and nibabel import each of these if they can, and work without. Segmenting uses none of them through those two.
UNUSED: dict[str, Any] = dict.fromkeys((
    "gdown", "h5py", "huggingface_hub", "itk", "matplotlib", "mlflow", "onnx", "onnxruntime", "pandas", "pydicom",
    "requests", "scipy.optimize", "scipy.signal", "skimage.morphology", "sklearn", "tensorboard", "tensorboardX",
    "torchvision", "transformers",
))  # fmt: skip
# Ignite imports a third of torch for this one class, which it needs only to save a sharded optimiser.
SHARDED_OPTIMISER = {"torch.distributed.optim": SimpleNamespace(ZeroRedundancyOptimizer=type("Unused", (), {}))}


@contextmanager
def quick_imports() -> Iterator[None]:
    """Without the modules above, and with the garbage collector kept off what the imports make."""
    if "monai" in sys.modules:  # some program has called the command, and is not to be changed
        yield
        return
    absent = {name: module for name, module in {**UNUSED, **SHARDED_OPTIMISER}.items() if name not in sys.modules}
    sys.modules.update(absent)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
        for name in absent:
            del sys.modules[name]
