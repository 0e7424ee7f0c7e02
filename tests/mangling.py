"""Strategies that damage valid input in small ways, which reaches further into a parser than random text does."""

import json

from hypothesis import strategies as st

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats()
    | st.text(max_size=6)
    | st.sampled_from([10**400, "1e999", "A"])
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=3), inner, max_size=2),
    max_leaves=3,
)


@st.composite
def mangled_text(draw, text, pieces=(*tuple("()[]{},:=#-0 \"'\\\n\x00é²"), "99999999999999999999", "1e999")):
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(text)))
        inserted = draw(st.sampled_from(["", *pieces]))
        removed = draw(st.integers(0, 3))
        text = text[:start] + inserted + text[start + removed :]
    return text


def _places(value):
    """Yield each table or list in a document, once with each of its keys or indices."""
    if not isinstance(value, dict | list):
        return
    keys = list(value) if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        yield from _places(value[key])


@st.composite
def mangled_document(draw, document):
    document = json.loads(json.dumps(document))
    places = list(_places(document))
    holder, key = places[draw(st.integers(0, len(places) - 1))]
    if draw(st.integers(0, 4)):
        holder[key] = draw(VALUES | mangled_text(str(holder[key])[:60]))
    else:
        del holder[key]
    return document


def mangled_json(text):
    return mangled_text(text) | mangled_document(json.loads(text)).map(json.dumps)
