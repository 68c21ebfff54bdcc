"""The models that the app serves: the one it was started with, and its fine-tunings. None is ever written over."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pancreaseg.apps.label.submissions import Submitted, check_submitted, split
from pancreaseg.apps.label.verdict import compare, is_served, read_verdict, write_verdict
from pancreaseg.bundle_config import load_config, resolve
from pancreaseg.errors import InputError, one_line, unwrapped
from pancreaseg.files import write_json
from pancreaseg.networks.model import model_id
from pancreaseg.paths import STARTER_MODEL

# The ids of released starter weights, whose fine-tunings outlive an upgrade.
EARLIER_STARTERS = ("e6f05bc34a59566e", "9a012121b7f16ea9")


@dataclass(frozen=True)
class Models:
    base: Path
    app_dir: Path

    def _runs(self) -> list[Path]:
        """Every fine-tuning of the base model, oldest first."""
        earlier = EARLIER_STARTERS if self.base == STARTER_MODEL.resolve() else ()
        folders = (self.app_dir / "model" / name for name in dict.fromkeys((*earlier, model_id(self.base))))
        return [run for folder in folders for run in sorted(folder.glob("[0-9]" * 4))]

    def current(self) -> Path:
        """The newest fine-tuning that was adopted, or else the base model."""
        return next(filter(is_served, reversed(self._runs())), self.base)

    def stats(self) -> dict[str, Any]:
        """The verdict on the newest fine-tuning."""
        return next(filter(None, map(read_verdict, reversed(self._runs()))), {})

    def _train(self, labels: Sequence[Submitted], run: Path, minutes: float, device: str | None) -> None:
        write_json(run / "dataset.json", {"training": [label.entry for label in labels]})
        options = {"dataset_dir": run / "dataset.json", "init": self.base, "minutes": minutes, "device": device}
        with unwrapped():
            resolve(load_config("train.yaml", output_dir=run, **options), "workflow").run()
        shutil.rmtree(run / "cache", ignore_errors=True)

    def fine_tune(self, entries: Sequence[dict[str, Any]], minutes: float, device: str | None) -> dict[str, Any]:
        """Start again from the base model, so that errors do not pile up over rounds, and switch if that is no worse.

        `entries` are those of a dataset's training list.
        """
        present, number = self.current(), 1 + max((int(run.name) for run in self._runs()), default=0)
        run = self.app_dir / "model" / model_id(self.base) / f"{number:04}"
        usable, left_out = check_submitted(entries)
        write_verdict(run, adopted=False, message="Training, or stopped before it ended.", left_out=left_out)
        try:
            training, held_out = split(usable, [self.base, present])
            self._train(training, run, minutes, device)
            verdict = compare(present, run, [label.case for label in held_out], device)
        except InputError as error:
            return write_verdict(run, adopted=False, message=f"Not trained: {one_line(error)}.", left_out=left_out)
        return write_verdict(run, **verdict, trained_on=[label.case.name for label in training], left_out=left_out)
