from hypothesis import given
from hypothesis import strategies as st

from stainseg_monai.cohort.scheduling import calls_for_images

TILE, CORE, SLIDE = 256**2, 6000**2, 60_000**2


def cores_of(areas, cores=32, is_shared=False):
    return [call.cores for call in calls_for_images(areas, cores, is_shared)]


@given(st.lists(st.sampled_from([1, TILE, 1000**2, CORE, SLIDE]), max_size=40), st.integers(1, 64), st.booleans())
def test_every_input_is_planned_once_and_in_order(areas, cores, is_shared):
    calls = list(calls_for_images(areas, cores, is_shared))
    assert [index for call in calls for index in call.inputs] == list(range(len(areas)))
    assert all(1 <= call.cores <= cores for call in calls)


def test_many_images_get_a_core_each_a_few_share_them_and_a_slide_gets_all():
    assert set(cores_of([TILE] * 1000)) == set(cores_of([CORE] * 100)) == {1}
    assert len(cores_of([TILE] * 1000)) > 4 * 32
    assert cores_of([CORE] * 2) == [16, 16]
    assert cores_of([SLIDE, TILE, SLIDE]) == [32, 1, 32]
    assert cores_of([TILE] * 100, is_shared=True) == [32]
