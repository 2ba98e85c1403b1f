import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from stainseg_monai import StainsegError
from stainseg_monai.training import FieldDataset, LabelledFields, tissue_patches
from stainseg_monai.training.validation.evaluator import judge_fields
from stainseg_monai.training.verdict import Change, Outcome, judge


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    """Lists rows of `image,patient,split` over 44 distinct images, and `copy.tif`, which has the pixels of `0.png`."""
    folder = tmp_path_factory.mktemp("splits")
    for number in range(44):
        Image.new("RGB", (8, 8), (number, 99, 200)).save(folder / f"{number}.png")
    Image.open(folder / "0.png").save(folder / "copy.tif")
    Image.new("L", (8, 8)).save(folder / "label.png")

    def listed(rows, **options):
        (folder / "index.csv").write_text(
            "\n".join(["image,patient,split,label", *(f"{row},label.png" for row in rows)])
        )
        return LabelledFields(folder, **options)

    return listed


def test_patients_never_straddle_a_split_and_test_rows_stay_out(manifest):
    fields = manifest([f"{n}.png,p{n // 2},{'Testing' if n >= 40 else ''}" for n in range(44)], validation=0.2)
    train, validation, test = (
        {int(field["source"].image.stem) // 2 for field in split}
        for split in (fields.train, fields.validation, fields.test)
    )
    assert (len(train), len(validation), test) == (16, 4, {20, 21})
    assert train | validation == set(range(20))


@pytest.mark.parametrize(("count", "patients", "held_out"), [(3, 3, 1), (6, 6, 2), (9, 9, 3), (40, 40, 4), (4, 1, 1)])
def test_three_or_more_fields_validate_on_whole_ones(manifest, count, patients, held_out):
    fields = manifest([f"{n}.png,p{n % patients}," for n in range(count)])
    assert (len(fields.train), len(fields.validation)) == (count - held_out, held_out)
    assert not any("part" in field for field in fields.validation)


@pytest.mark.parametrize(
    ("test_row", "cause"),
    [("3.png,P1 ,test", "same patient as .*1.png"), ("copy.tif,p9,test", "same pixels as .*0.png")],
)
def test_a_patient_or_an_image_in_both_train_and_test_is_refused(manifest, test_row, cause):
    with pytest.raises(StainsegError, match=cause):
        manifest(["0.png,p0,train", "1.png,p1,train", "2.png,p2,train", test_row])


def test_copies_of_an_image_stay_on_one_side(manifest):
    for count in range(3, 12):
        fields = manifest([*(f"{n}.png,," for n in range(count)), "copy.tif,,"])
        assert len({field["source"].image.name for field in fields.validation} & {"0.png", "copy.tif"}) != 1


def test_test_images_are_left_out_of_the_unlabelled_ones(labelled, tmp_path):
    rows = [f"{labelled}/images/field{n}.png,{labelled}/labels/field{n}.png,{'test' * (n == 2)}" for n in range(3)]
    (tmp_path / "index.csv").write_text("\n".join(["image,label,split", *rows]))
    patches = tissue_patches(labelled / "images", 9, 0.5, test_images=LabelledFields(tmp_path).test_images)
    assert {patch["source"].image.name for patch in patches} == {"field0.png", "field1.png"}


def test_one_field_validates_on_a_strip_that_training_never_sees_and_proves_nothing(labelled, tmp_path):
    (tmp_path / "index.csv").write_text(f"image,label\n{labelled}/images/field0.png,{labelled}/labels/field0.png")
    fields = LabelledFields(tmp_path, mpp=0.5)
    left, right = (FieldDataset(items, dict)[0]["image"] for items in (fields.train, fields.validation))
    assert left.shape[1] + right.shape[1] == 200
    assert (right[..., 0] < 150).sum() / (left[..., 0] < 150).sum() == pytest.approx(1 / 4, abs=0.08)
    verdict = judge_fields({"aji": [0.3, 0.31]}, {"aji": [0.9, 0.91]}, "before", fields.validation, fields.train)
    assert verdict.outcome == Outcome.UNSURE


@pytest.mark.parametrize(
    ("after", "outcome"),
    [
        ([0.55, 0.66, 0.75], Outcome.BETTER),
        ([0.7, 0.55, 0.72], Outcome.UNSURE),
        ([0.502, 0.602, 0.702], Outcome.NO_BETTER),
        ([0.4, 0.5, 0.6], Outcome.NO_BETTER),
    ],
)
def test_a_verdict_weighs_the_gain_against_its_spread(after, outcome):
    assert judge([Change("AJI", [0.5, 0.6, 0.7], after)], "before", "3 fields").outcome == outcome


def test_a_verdict_says_by_how_much_and_on_what():
    assert str(judge([Change("AJI", [0.5, 0.6, 0.7], [0.55, 0.66, 0.74])], "the start", "3 fields")) == (
        "Better. Against the start, on 3 fields: AJI went from 0.600 to 0.650 (+0.050 ± 0.025)."
    )


def test_a_gain_that_costs_a_clear_loss_is_no_better():
    changes = [Change("types", [0.5] * 3, [0.9] * 3), Change("distance", [2, 3, 4], [5, 6, 7.1], lower_is_better=True)]
    assert judge(changes, "before", "3 fields").outcome == Outcome.NO_BETTER


@given(st.floats(0, 1), st.floats(0, 1))
def test_one_field_never_shows_a_gain(before, after):
    assert Change("AJI", [before], [after]).outcome != Outcome.BETTER


def test_noise_is_seldom_called_better():
    random = np.random.default_rng(0)
    assert sum(Change("AJI", *random.normal(0.6, 0.05, (2, 4))).outcome == Outcome.BETTER for _ in range(200)) <= 10
