"""Field names for formats with a length limit."""

from hypothesis import given
from hypothesis import strategies as st

from geoweighted.io.field_names import make_field_names


@given(st.lists(st.text("aAé人_ 1", max_size=14), max_size=30, unique=True))
def test_field_names_are_short_and_distinct(names):
    fields = make_field_names(names, 10)
    assert len({field.casefold() for field in fields}) == len(names)
    assert all(0 < len(field.encode()) <= 10 for field in fields)
