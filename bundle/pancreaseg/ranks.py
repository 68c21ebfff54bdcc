"""The processes that torchrun starts. Without torchrun there is one, of rank 0."""

import gc
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from pancreaseg.errors import InputError


@contextmanager
def process_group(device: torch.device) -> Iterator[None]:
    if not dist.is_torchelastic_launched():
        raise InputError("the multi-GPU configs need torchrun; leave them out to run one process")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    # The others wait while rank 0 plans, builds the shape model or tunes.
    dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo", timeout=timedelta(days=1))
    try:
        yield
    finally:
        gc.collect()  # finished trainers hold the group, whose threads can abort the process if they outlive Python
        dist.destroy_process_group()


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def say(message: str) -> None:
    """Once, however many ranks there are."""
    if rank() == 0:
        print(message, file=sys.stderr, flush=True)


def share[T](items: Sequence[T]) -> Sequence[T]:
    """This rank's part of the work."""
    return items[rank() :: count()]


def gather[T](items: list[T]) -> list[T]:
    """Every rank's items, on every rank. It also waits for the slowest."""
    if count() == 1:
        return items
    parts: list[Any] = [None] * count()
    dist.all_gather_object(parts, items)
    return [item for part in parts for item in part]


def on_first[T](work: Callable[[], T]) -> T:
    """Do the work on rank 0 alone, and give every rank its result."""
    return gather([work()] if rank() == 0 else [])[0]
