import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.core.labels import checked_labels, parse_labels

NAMES = st.text("ab é-/,", min_size=1, max_size=4).filter(lambda name: name == name.strip())


@settings(max_examples=50)
@given(st.dictionaries(NAMES, st.text(max_size=6), max_size=3))
def test_labels_are_read_as_they_were_written(labels):
    assert parse_labels(f"{name}={value}" for name, value in labels.items()) == labels


@settings(max_examples=100)
@given(st.lists(st.text(st.sampled_from("a= \n\0\udcff"), max_size=4), max_size=3))
def test_any_texts_give_labels_that_can_be_stored_or_an_error_that_names_the_option(texts):
    try:
        labels = parse_labels(texts)
    except InputError as error:
        assert str(error).startswith("--label: ")
    else:
        assert all(name and (name + value).encode() for name, value in labels.items())


def test_labels_are_limited():
    most = {str(number): "x" * limits.LABEL_CHARACTERS for number in range(limits.LABELS)}
    assert checked_labels(most) == most
    with pytest.raises(InputError, match="at most 64 labels"):
        checked_labels(most | {"more": ""})
    with pytest.raises(InputError, match="longer than 1,000 characters"):
        checked_labels({"name": "x" * (limits.LABEL_CHARACTERS + 1)})
