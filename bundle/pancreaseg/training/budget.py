"""Fitting a run into its minutes."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

NETWORK_SHARE = 0.75  # of a short budget; the rest is for the shape model, tuning and the last validation
FULL_EFFORT_MINUTES = 30  # under this budget, rendering, labelling and tuning do a share of their work


def evenly_spaced[T](items: Sequence[T], at_most: int) -> Sequence[T]:
    """Return `at_most` of `items`, evenly spaced and starting with the first, or all if there are no more."""
    count = min(max(at_most, 1), len(items))
    return [items[index * len(items) // count] for index in range(count)]


@dataclass
class Budget:
    minutes: float | None = None
    started: float = field(default_factory=time.monotonic)

    @property
    def effort(self) -> float:
        return min((self.minutes or FULL_EFFORT_MINUTES) / FULL_EFFORT_MINUTES, 1)

    @property
    def seconds_spent(self) -> float:
        return time.monotonic() - self.started

    def share_of(self, count: int) -> int:
        return math.ceil(count * self.effort)

    def seconds_each(self, networks_left: int) -> float | None:
        if self.minutes is None:
            return None
        for_networks = 60 * (self.minutes - (1 - NETWORK_SHARE) * min(self.minutes, FULL_EFFORT_MINUTES))
        return max(for_networks - self.seconds_spent, 1) / networks_left
