import pytest

from schemas.flowdrop.query import PageQuerySchema


@pytest.mark.parametrize(
    ("typed", "seconds"), [("2.5", 2.5), ("9" * 400, 30), ("-1", 0), ("nan", 0), ("", 0)]
)
def test_wait_is_clamped_and_never_refused(typed, seconds):
    assert PageQuerySchema().load({"wait": typed})["wait"] == seconds
