"""Slips in the files that users edit, which would otherwise change a result in silence."""

import pytest

from pancreaseg import InputError
from pancreaseg.data.lists import DatasetFile
from pancreaseg.data.planner import read_preset


@pytest.mark.parametrize("floor", ["NaN", "Infinity"])
def test_a_clipping_range_must_be_finite(tmp_path, floor):
    (tmp_path / "dataset.json").write_text(f'{{"training": [{{"clipped_to_hu": [{floor}, 240]}}]}}')
    with pytest.raises(InputError, match=r"entry 1: clipped_to_hu.*finite"):
        DatasetFile.read(tmp_path / "dataset.json").entries("training")


def test_a_preset_that_extends_must_say_what(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends:\ncoarse_factor: 1\n")
    with pytest.raises(InputError, match="extends must be one of"):
        read_preset(tmp_path / "mine.yaml")
