"""The one rule for what a stack is.

A stack is the slices of one patient, study and series, in one folder, on parallel planes of one size and spacing, from
one pass along the body, with one slice at each position. UIDs count only where they agree with all that.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from pancreaseg.errors import InputError
from pancreaseg.io.dicom.pixels import read_pixels
from pancreaseg.io.dicom.placement import depths_mm, is_even
from pancreaseg.io.dicom.slices import ACQUISITION_TAGS, Plane, Slice

Slices = list[Slice]
SAME_POSITION_MM = 0.02
SEAM_SLICES = 2  # two parts of one pass may share this many positions, and so many may be there twice
APART_MM = 30.0  # two acquisitions this far apart are of two regions
FEW_SLICES = 8
PLANE_TOLERANCE = 2e-3  # of a cosine, and of a pixel's side in mm


def _grouped(slices: Iterable[Slice], key: Callable[[Slice], Hashable]) -> dict[Any, Slices]:
    groups = defaultdict(list)
    for one in slices:
        groups[key(one)].append(one)
    return groups


def _forget_lone_values(slices: Slices, level: str) -> None:
    """Some anonymisers give each image a UID or an ID of its own. A value that is at only one position says nothing."""
    for group in _grouped(slices, lambda one: getattr(one.identity, level)).values():
        if len({one.position for one in group}) == 1 and (group[0].position or len(group) == 1):
            for one in group:
                one.identity = one.identity._replace(**{level: ""})


def _is_same_plane(first: Plane, second: Plane) -> bool:
    pairs = zip(itertools.chain(*first), itertools.chain(*second))
    return first.size == second.size and all(abs(a - b) <= PLANE_TOLERANCE for a, b in pairs)


def _by_plane(slices: Slices) -> list[Slices]:
    """Parallel slices of one size and spacing, each given its depth along their common normal."""
    groups: dict[Plane, Slices] = {}
    for (plane, is_placed), alike in _grouped(slices, lambda one: (one.plane, not one.missing_tag)).items():
        plane = plane if is_placed else Plane((), (), ())
        groups.setdefault(next((known for known in groups if _is_same_plane(known, plane)), plane), []).extend(alike)
    for plane, group in groups.items():
        if plane.cosines:
            normal = np.cross(plane.cosines[:3], plane.cosines[3:])
            for one, depth in zip(group, np.array([one.position for one in group]) @ normal):
                one.depth_mm = float(depth)
    return [sorted(group, key=lambda one: (one.depth_mm, one.file.private_path)) for group in groups.values()]


def by_position(slices: Slices) -> list[Slices]:
    """Slices in order of depth, with those at one position together."""
    starts = np.flatnonzero(np.diff(depths_mm(slices), prepend=-np.inf) > SAME_POSITION_MM)
    return [slices[start:stop] for start, stop in itertools.pairwise([*starts, len(slices)])]


def _by_folder(slices: Slices) -> list[Slices]:
    """Folders are apart, unless they continue one another: one series UID, and no position or number used twice."""
    folders = list(_grouped(slices, lambda one: one.file.path.parent).values())
    if len(folders) == 1 or not slices[0].identity.series or slices[0].missing_tag:
        return folders
    places = [{(one.position, one.acquisition[0]) for one in folder} for folder in folders]
    numbers = [{one.instance for one in folder if np.isfinite(one.instance)} for folder in folders]
    numbers = [found for found, folder in zip(numbers, folders) if len(found) == len(folder) > 1]
    repeats = [sum(map(len, sets)) - len(set().union(*sets)) for sets in (places, numbers)]
    adds_slices = len(set().union(*places)) > max(map(len, places))
    return [slices] if adds_slices and max(repeats) < len(folders) else folders


def _distances_mm(first: Slices, second: Slices) -> np.ndarray:
    """From each of the first slices to the nearest of the second."""
    depths, others = depths_mm(first), np.sort(depths_mm(second))
    after = np.searchsorted(others, depths)
    return np.minimum(*(np.abs(depths - others[side.clip(0, len(others) - 1)]) for side in (after - 1, after)))


def _overlap(first: Slices, second: Slices) -> bool:
    """Whether more than a seam of the first lies within the body that the second covers."""
    intervals = np.diff(np.unique(depths_mm(second).round(1)))
    reach_mm = (np.median(intervals) / 2 if intervals.size else 0) + SAME_POSITION_MM
    return int(np.sum(_distances_mm(first, second) <= reach_mm)) > SEAM_SLICES


def _in_order(value: str) -> tuple[int, str]:
    return (len(value), value) if value.isdecimal() else (0, value)


def _is_elsewhere(block: Slices, earlier: Slices) -> bool:
    """Whether the scanner moved on to a distant part of the body, with no image lost on the way."""
    follows_on = min(one.instance for one in block) <= max(one.instance for one in earlier) + 1
    return (
        follows_on
        and block[0].acquisition[0] != earlier[-1].acquisition[0]
        and (_distances_mm(block, earlier).min() > APART_MM)
    )


def _by_tag(slices: Slices, tag: int) -> list[Slices]:
    """A new value of the tag starts a new pass only if it goes over the same body again, or over a distant part."""
    blocks = _grouped(slices, lambda one: one.acquisition[tag])
    passes: list[Slices] = [[]]
    for block in (blocks[value] for value in sorted(blocks, key=_in_order)):
        if min(len(block), len(last := passes[-1])) > SEAM_SLICES and (
            (_overlap(block, last) and _overlap(last, block)) or _is_elsewhere(block, last)
        ):
            passes.append([])
        passes[-1] += block
    passes = [sorted(found, key=lambda one: one.depth_mm) for found in passes]
    would_shatter = len(passes) > 1 and is_even(depths_mm(slices)) and not all(is_even(depths_mm(p)) for p in passes)
    return [slices] if would_shatter else passes


def _by_order(slices: Slices) -> list[Slices]:
    """Where no tag names the passes, one ends when the slices, in the order that they were taken, turn back."""
    passes: list[Slices] = [[]]
    for one in sorted(slices, key=lambda one: (one.acquisition[-1], one.instance, one.number)):
        steps = np.diff(depths_mm([*passes[-1][-2:], one]))
        if steps.size and (abs(steps[-1]) < SAME_POSITION_MM or steps[0] * steps[-1] < 0):
            passes.append([])
        passes[-1].append(one)
    passes = [sorted(found, key=lambda one: one.depth_mm) for found in passes]
    are_whole = all(len(found) >= FEW_SLICES and is_even(depths_mm(found)) for found in passes)
    return passes if are_whole and all(_overlap(*pair) for pair in itertools.pairwise(passes)) else [slices]


def _are_copies(repeats: list[Slices]) -> bool:
    """Judged by the pixels at a few positions, since a copy may have new UIDs and another patient the same."""
    try:
        for same_place in repeats[:: max(1, len(repeats) // FEW_SLICES)]:
            if len({pixels.tobytes() for pixels in read_pixels(same_place)}) > 1:
                return False
    except InputError:
        return False
    return True


def _without_repeats(slices: Slices) -> Slices:
    """Of a slice that is there twice, keep the one most like the rest. Many that differ are left for the caller."""
    positions = by_position(slices)
    repeats = [same_place for same_place in positions if len(same_place) > 1]
    if not repeats or (len(repeats) > max(SEAM_SLICES, len(positions) // 20) and not _are_copies(repeats)):
        return slices
    common = Counter(pair for one in slices for pair in enumerate(one.acquisition))

    def likeness(one: Slice) -> tuple[int, float]:
        return sum(common[pair] for pair in enumerate(one.acquisition)), -np.nan_to_num(one.instance)

    return [max(same_place, key=likeness) for same_place in positions]


def _passes(slices: Slices) -> Iterator[Slices]:
    parts = [slices]
    for tag in range(len(ACQUISITION_TAGS)):
        parts = [found for part in parts for found in _by_tag(part, tag)]
    for part in map(_without_repeats, parts):
        yield from [part] if len(part) < FEW_SLICES or is_even(depths_mm(part)) else _by_order(part)


def _strays(stacks: list[Slices]) -> Iterator[bool]:
    """Key images and the like: a lone image in a folder or study of others, or a few in a far larger series."""
    largest: Counter[Hashable] = Counter()
    for stack in stacks:
        (patient, study, series, *_), folder = stack[0].identity, stack[0].file.path.parent
        for key in ((folder, patient, series), (folder, patient, ""), (folder, "", ""), (patient, study), folder):
            largest[key] = max(largest[key], len(stack))
    refused: set[Path] = set()  # a folder of nothing but lone images is refused once, and not for each of them
    for stack in stacks:
        (patient, study, series, *_), folder = stack[0].identity, stack[0].file.path.parent
        if len(stack) == 1 or (stack[0].missing_tag and len(stack) < FEW_SLICES):
            yield folder in refused or max(largest[folder], largest[patient, study] if study else 0) > len(stack)
            refused.add(folder)
        else:
            yield len(stack) < FEW_SLICES and 4 * len(stack) <= largest[folder, patient, series]


def find_stacks(slices: Slices) -> tuple[list[Slices], Slices]:
    """The stacks, each in order of depth, and the strays.

    Slices that cannot be told apart or placed come back as one stack, to be refused when it is read.
    """
    for level in ("patient", "study", "series", "series_number"):
        _forget_lone_values(slices, level)
    found: list[Slices] = []
    for series in _grouped(slices, lambda one: one.identity).values():
        for part in (part for parallel in _by_plane(series) for part in _by_folder(parallel)):
            found += [part] if part[0].missing_tag else _passes(part)
    stacks, strays = [], []
    for stack, is_stray in zip(found, _strays(found)):
        if is_stray:
            strays += stack
        else:
            stacks.append(stack)
    return stacks, strays
