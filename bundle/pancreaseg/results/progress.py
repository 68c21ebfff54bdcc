"""Many scans, a few at a time, with a line for each and with no scan able to stop the rest."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from typing import Any

import torch
from tqdm import tqdm

from pancreaseg.devices import thread_limit
from pancreaseg.files import remove_partials
from pancreaseg.io.jobs import Job
from pancreaseg.results.folder import Outcome
from pancreaseg.results.outputs import SUFFIXES
from pancreaseg.results.resume import Resumer
from pancreaseg.results.summary import Row
from pancreaseg.threads import side_by_side

MAX_WORKERS = 4


def as_data(jobs: Sequence[Job]) -> list[dict[str, Any]]:
    return [{"image": job.reading or job.path, "series": job.series, "files": job.files, "job": job} for job in jobs]


class Progress:
    """Each worker thread reads, segments or measures, and writes a scan of its own, so that the three overlap."""

    def __init__(self, resumer: Resumer, items: Sequence[dict[str, Any]], device: torch.device) -> None:
        self.resumer, self.folder, self.items = resumer, resumer.folder, items
        self.outcomes: list[Outcome] = []
        workers = max(1, min(MAX_WORKERS, len(items), max(torch.get_num_threads(), min(2, os.cpu_count() or 1))))
        self.outcomes_to_come = side_by_side(resumer.run, items, thread_limit(device, workers))

    @contextmanager
    def running(self) -> Iterator[None]:
        """Round the loop over `outcomes_to_come`. Ctrl-C leaves a summary of what is done and what is not."""
        names = {item["job"].name + suffix for item in self.items for suffix in SUFFIXES.values()}
        self.folder.open_for_writing()
        remove_partials(self.folder.path, names)
        self._bar = tqdm(total=len(self.items), unit="scan", disable=True if len(self.items) < 2 else None)
        try:
            with self._bar, closing(self.outcomes_to_come):
                yield
        except KeyboardInterrupt:
            jobs = [item["job"] for item in self.items[len(self.outcomes) :]]
            remaining = [Outcome(self.resumer.name_of(job), "not reached", job=job) for job in jobs]
            self.folder.summarise([*self.outcomes, *remaining])
            raise

    def tell(self, outcome: Outcome) -> None:
        self.outcomes.append(outcome)
        if outcome.error:
            self._bar.write(f"pancreaseg: {outcome.error}", file=sys.stderr)
        else:
            self._bar.write(f"{outcome.name}: {outcome.note}")
        self._bar.update()

    def summarise(self, outcomes: list[Outcome]) -> list[Row]:
        """A lone scan that fails leaves no summary where there was none."""
        if len(outcomes) > 1 or outcomes[0].status == "done" or self.folder.summary_path.exists():
            return self.folder.summarise(outcomes)
        return []

    def exit_if_failed(self, outcomes: list[Outcome]) -> None:
        if failed := sum(bool(outcome.error) for outcome in outcomes):
            told = f"pancreaseg: {failed} of {len(outcomes)} scans failed; see above, and {self.folder.summary_path}"
            raise SystemExit(told if len(outcomes) > 1 else 1)
