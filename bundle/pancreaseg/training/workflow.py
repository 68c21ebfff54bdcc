"""What `configs/train.yaml` runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock, Timeout

from pancreaseg import ranks
from pancreaseg.data.dataset import read_dataset
from pancreaseg.errors import InputError
from pancreaseg.networks.model import load_model
from pancreaseg.paths import STARTER_MODEL
from pancreaseg.plan import Plan
from pancreaseg.training.fit import NetworkFit
from pancreaseg.training.planning import Request
from pancreaseg.training.run import Run
from pancreaseg.training.stages import Prepare, Render, planned_stages, run_stages


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    try:
        with FileLock(folder / f".lock{ranks.rank()}", timeout=0):
            yield
    except Timeout:
        raise InputError(f"{folder}: another process is training there") from None


class TrainingWorkflow:
    def __init__(
        self,
        dataset_dir: str | Path | None,
        output_dir: str | Path,
        device: torch.device,
        cache_dir: str | Path | None = None,
        config: Mapping[str, Any] | None = None,
        manifest: str | Path | None = None,
        **request: Any,
    ) -> None:
        """`request` is the fields of a Request."""
        self.dataset_dir, self.folder, self.device = dataset_dir, Path(str(output_dir)), device
        self.cache, self.config, self.request = Path(cache_dir) if cache_dir else None, config, Request(**request)
        self.manifest = manifest

    def open(self) -> Run:
        if self.dataset_dir is None:
            raise InputError("no dataset was given; pass --dataset_dir")
        dataset = read_dataset(str(self.dataset_dir), self.manifest, self.folder)
        return Run.open(dataset, self.folder, self.request, self.device, self.cache, self.config)

    def first_fit(self) -> NetworkFit:
        """What MONAI's tools see of the `train` section. They may look with no dataset given."""
        if self.dataset_dir is None:
            return NetworkFit("starter", load_model(STARTER_MODEL), "axial", Plan.load(STARTER_MODEL), self.folder)
        run_stages(run := self.open(), [Prepare(), Render(0)])
        return run.fit_of("round0-axial", "axial", run.real, run.model, run.plan)

    def run(self) -> Run:
        run = self.open()
        with locked(self.folder):
            run_stages(run, planned_stages(run))
        ranks.say(f"The model is ready: pancreaseg segment SCAN --output DIR --model {self.folder}")
        return run
