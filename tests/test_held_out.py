"""What a run decides and says from the patients that it held out."""

import numpy as np
import pytest

from pancreaseg.evaluation.structure_dice import StructureScore
from pancreaseg.networks.model import with_structures
from pancreaseg.segment.pipeline import make_pipeline
from pancreaseg.training import tuning
from pancreaseg.training.budget import evenly_spaced
from pancreaseg.training.comparison import summarise_comparison


@pytest.mark.parametrize(
    ("dice", "expected_text"),
    [
        ([[0.85, 0.8], [0.76, 0.7], [0.84, 0.8]], "helped"),
        ([[0.8, 0.85], [0.7, 0.76], [0.8, 0.84]], "worse"),
        ([[0.9, 0.8], [0.68, 0.7], [0.8, 0.8]], "no difference"),
        ([[0.9, 0.5]], "no difference"),
        ([], "no patient was held out"),
    ],
)
def test_summarise_comparison_claims_only_a_significant_change(dice, expected_text):
    assert expected_text in summarise_comparison(np.reshape(dice, (-1, 2)))["result"]


@pytest.mark.parametrize(
    ("score", "initially_withheld", "expected"),
    [
        (StructureScore(0.6, 4, 4), ["lesion"], ()),
        (StructureScore(0.2, 4, 4), [], ("lesion",)),
        (StructureScore(0.9, 2, 2), ["lesion"], ("lesion",)),
        (None, ["lesion"], ("lesion",)),
        (None, [], ()),
    ],
)
def test_find_withheld_structures_needs_held_out_evidence(
    segmenter, plan, monkeypatch, score, initially_withheld, expected
):
    monkeypatch.setattr(tuning, "score_structures", lambda *_: {"lesion": score} if score else {})
    lesion_plan = plan.changed({"structures": ["pancreas", "lesion"], "withheld_structures": initially_withheld})
    assert tuning.find_withheld_structures(segmenter.pipeline.network, lesion_plan, []) == expected


@pytest.mark.parametrize(("withheld", "is_reported"), [([], True), (["lesion"], False)])
def test_a_withheld_lesion_is_not_in_the_report(segmenter, plan, scan_path, withheld, is_reported):
    lesion_plan = plan.changed({"structures": ["pancreas", "lesion"], "withheld_structures": withheld})
    model = with_structures(segmenter.pipeline.network, plan, lesion_plan)
    assert (make_pipeline(model, lesion_plan)(scan_path)["result"]["lesion_ml"] is not None) == is_reported


def test_evenly_spaced_returns_as_many_distinct_items_as_allowed():
    for item_count in range(40):
        for limit in range(1, 30):
            assert len(set(evenly_spaced(range(item_count), limit))) == min(item_count, limit)
