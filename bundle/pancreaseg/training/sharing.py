"""Work on many cases, shared out between the ranks and their cores."""

from collections.abc import Callable, Sequence
from contextlib import closing
from typing import Any

import torch
from tqdm import tqdm

from pancreaseg import ranks
from pancreaseg.devices import thread_limit
from pancreaseg.threads import side_by_side

MAX_WORKERS = 8  # each holds a scan in memory


def shared_out[T](
    work: Callable[[Any], T], items: Sequence[Any], title: str, device: torch.device | None = None
) -> list[T]:
    """Each rank does a part, and gets every result, in order. `device` is where the work runs a network, if it does."""
    workers = thread_limit(device or torch.device("cpu"), min(MAX_WORKERS, torch.get_num_threads()))
    mine = ranks.share(range(len(items)))
    with closing(side_by_side(lambda number: (number, work(items[number])), mine, workers)) as answers:
        bar = tqdm(answers, title, len(mine), unit="case", leave=False, disable=True if ranks.rank() else None)
        done = dict(ranks.gather(list(bar)))
    return [done[number] for number in range(len(items))]
