import numpy as np
import pytest

from pancreaseg.geometry.maps import Map
from pancreaseg.geometry.scan import Scan
from pancreaseg.segment.phase import estimate_phase
from pancreaseg.segment.state import Neighbours
from pancreaseg.structures import STRUCTURES


@pytest.mark.parametrize(
    ("attenuations_hu", "expected_phase"),
    [
        ({"arteries": 45, "veins": 42, "kidneys": 35}, "none"),
        ({"arteries": 45, "veins": 42}, "none"),
        ({"arteries": 75, "veins": 72, "kidneys": 110}, "portal"),
        ({"arteries": 260, "veins": 110}, "arterial"),
        ({"arteries": 160, "veins": 170}, "portal"),
        ({"arteries": 310, "veins": 300}, "portal"),  # above the starter's window
        ({"arteries": 160}, None),
    ],
)
def test_estimate_phase_reads_the_scan_at_the_pancreas_level(attenuations_hu, expected_phase):
    affine = np.diag([3.0, 3, 3, 1])
    codes = np.zeros((24, 30, 20), np.uint8)
    hu = np.zeros(codes.shape, np.int16)
    for index, (name, attenuation_hu) in enumerate(attenuations_hu.items()):
        codes[:, 9 * index : 9 * index + 6, 2:8] = STRUCTURES.index(name)
        hu[:, 9 * index + 1 : 9 * index + 6, 2:8] = attenuation_hu  # the mask includes some fat
    hu[8:] += 500  # beyond the pancreas
    pancreas = Map(np.ones((8, 2, 2)), affine)
    adjacent_organs = Neighbours(tuple(attenuations_hu), codes, affine)
    assert estimate_phase(Scan(hu, affine, "scan"), adjacent_organs, pancreas) == expected_phase
