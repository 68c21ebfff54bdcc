"""The bundle's evaluator: a resumable batch of scans, shared among the ranks, as a MONAI engine."""

import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from ignite.engine import Engine
from monai.data import Dataset
from monai.engines import Evaluator

from pancreaseg import __version__, ranks
from pancreaseg.errors import InputError
from pancreaseg.io.jobs import Job
from pancreaseg.networks.model import PancreasNet
from pancreaseg.results.folder import Outcome, OutputFolder
from pancreaseg.results.progress import Progress
from pancreaseg.results.resume import Resumer
from pancreaseg.results.summary import Row
from pancreaseg.segment.inferer import RecurrentInferer
from pancreaseg.segment.pipeline import Pipeline


class BatchEvaluator(Evaluator):
    """Each iteration is a finished scan."""

    def __init__(
        self,
        device: torch.device,
        dataset: Dataset,
        network: PancreasNet,
        inferer: RecurrentInferer,
        postprocessing: Callable[..., Any],
        output_dir: str | Path,
        extras: Mapping[str, bool],
        settings: Sequence[Any],
        val_handlers: Sequence[Any] = (),
        identify: bool = False,
        legacy_settings: Sequence[Any] = (),
    ) -> None:
        """`settings` is all else that a result depends on: a finished scan is done again if it changes.

        `legacy_settings` is the same as releases 0.2.0 and 0.3.0 wrote it, with a digest of the model's files.
        """
        items, folder = list(dataset.data), OutputFolder(Path(str(output_dir)))
        self.jobs: list[Job] = [item["job"] for item in items]
        kinds = [kind for kind, wanted in extras.items() if wanted]
        folder.check(self.jobs, kinds)
        pipeline = Pipeline(dataset.transform, inferer, postprocessing, network)
        joined, legacy = (" ".join([__version__, *map(str, values)]) for values in (settings, legacy_settings))
        resumer = Resumer(folder, self.jobs, pipeline, kinds, lambda _: joined, identify, legacy_settings=legacy)
        mine = ranks.share(items)
        self.progress = Progress(resumer, mine, device)
        super().__init__(
            device, self.progress.outcomes_to_come, len(mine) or 1, val_handlers=val_handlers, decollate=False
        )
        self.logger.setLevel(logging.CRITICAL + 1)

    def _iteration(self, engine: Engine, outcome: Outcome) -> Outcome:  # type: ignore[override]
        self.progress.tell(outcome)
        return outcome

    def run(self, global_epoch: int = 1) -> list[Row]:  # type: ignore[override]
        """Returns the summary's rows for these scans. Ends the process with status 1 if one failed."""
        if not self.jobs:
            raise InputError("no scan was given; pass --dataset_dir or --manifest")
        with self.progress.running():
            if self.progress.items:
                super().run(global_epoch)
        outcomes = ranks.gather(self.progress.outcomes)
        rows = ranks.on_first(lambda: self.progress.summarise(outcomes))
        self.progress.exit_if_failed(outcomes)
        return rows
