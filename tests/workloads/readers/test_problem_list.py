"""Lists of problems, as people and spreadsheets save them."""

import csv
import io
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from mangling import mangled_json, mangled_text

from tunefleet.core import limits
from tunefleet.core.errors import InputError
from tunefleet.workloads.readers.problem_list import first_row, read_problem_list

WORKLOAD = SimpleNamespace(problem={"matrix": "band", "n": 1, "alpha": 1.0})


def read(text, encoding="utf-8"):
    Path("list").write_bytes(text.encode(encoding))
    return read_problem_list("list", WORKLOAD)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        "matrix,n,alpha\ncafé,4096,0.5\n007,8,\n",
        'sep=;\r\nMatrix;N;Alpha\r\n"café";4096;0,5\r\n;;\r\n007;8;\r\n',
        "Shapes, from the model\n# n, alpha: sizes\n\nalpha\tn\tmatrix\t\n0.5\t4096.0\tcafé\t\n\t8\t007\t",
        '```csv\n#layer, matrix, n, alpha\n"a, b", café, 2**12, 5e-1\nc, 007, 8,\n```\n',
        '# two\n{"matrix": "café", "n": 4096, "alpha": 0.5}\n\n{"matrix": "007", "n": 8, "alpha": null}',
        '[{"matrix": "café", "n": "4096", "alpha": 0.5},\n {"matrix": "007", "n": 8}]',
    ],
)
def test_every_way_to_save_a_list_gives_the_same_problems(text, encoding):
    assert read(text, encoding) == [{"matrix": "café", "n": 4096, "alpha": 0.5}, {"matrix": "007", "n": 8}]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "there are no problems"),
        ("n,alpha\n", "there are no problems"),
        ("4,5\n6,7", "line 1: the header: unknown name '4'"),
        ("Title\nn,alpah\n1,2", "line 2: the header: unknown name 'alpah'. Did you mean 'alpha'.*put # before"),
        ("n,N\n1,2", "has n twice"),
        ("n\n\n1.024", "line 3: n: the mark in '1.024' may group thousands"),
        ("n;alpha\n1;1.000", "line 2: alpha: the mark in '1.000'"),
        ('alpha\n"1,024"', "line 2: alpha: the mark in '1,024'"),
        ("n\n1,024", "'024' lies in a column that has no name"),
        ("n\n1.68E+07", "rounded by a spreadsheet"),
        ("n,alpha\n\n1,n/a", "line 3: alpha: 'n/a' is not a number"),
        ("n,alpha\n1", "line 2: there is no cell for alpha"),
        ("matrix,n\na,1\nb,2\nTotal,3", "line 4: 'Total' may be a row of totals"),
        ("matrix\nfirst\x1b[0m", "control character"),
        ('{"n": 1}\n{"n": 1,}', "line 2: this is not JSON"),
        ('{"n": 1, "n": 2}', "given twice"),
        ('{"n": 1}\n\n{"n": [1, 2]}', "line 3: n must have one value"),
    ],
)
def test_a_list_that_could_be_misread_is_refused_with_its_line(text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


@pytest.mark.parametrize(
    "text",
    [
        "Shapes\n\nmatrix,n\nband,8\n",
        "Shapes,\n,\nmatrix,n\n,\nband,8\n",
        "sep=;\nmatrix;n\nband;8\n",
        '#layer,#kind,matrix,n\nfirst,dense,band,8\n"a\nb",dense,ring,9\n',
        '#note,matrix,n\n"two\nlines",band,8\n',
        '```\n# sizes\n{"matrix": "band", "n": "8"}\n```',
    ],
)
def test_a_command_takes_its_names_from_the_same_header(text):
    assert read(text)[0] == {"matrix": "band", "n": 8}
    assert first_row("list") == {"matrix": "band", "n": "8"}


@pytest.mark.parametrize(("header", "row"), [("n\n", "1\n"), ("", '{"n": 1}\n')], ids=["csv", "json"])
def test_reading_stops_at_the_limit(header, row):
    most = header + row * limits.STUDIES_PER_JOB
    assert len(read(most)) == limits.STUDIES_PER_JOB
    with pytest.raises(InputError, match="at most 10,000 problems"):
        read(most + row + '"never read')


PROBLEMS = st.fixed_dictionaries(
    {
        "matrix": st.text('ab7 é,;|"#', min_size=1, max_size=5).filter(lambda text: text == text.strip()),
        "n": st.integers(-(2**63), 2**63),
        "alpha": st.floats(allow_nan=False, allow_infinity=False),
    }
)


@settings(max_examples=50)
@given(st.lists(PROBLEMS, min_size=1, max_size=3), st.sampled_from(",\t|"))
def test_problems_are_read_as_they_were_written(problems, separator):
    table = io.StringIO()
    writer = csv.DictWriter(table, WORKLOAD.problem, delimiter=separator)
    writer.writeheader()
    writer.writerows(problems)
    for text in (table.getvalue(), json.dumps(problems), "\n".join(map(json.dumps, problems))):
        assert read(text) == problems


@example('n\n"')
@example(f"alpha\n{10**400}")
@example(f"n\n0x{'f' * 5000}")
@settings(max_examples=60)
@given(mangled_text('matrix,n,alpha\n"a",1,0.5\n') | mangled_json('[{"matrix": "a", "n": 1, "alpha": 0.5}]'))
def test_a_damaged_list_gives_problems_that_can_be_stored_or_an_error_that_names_it(text):
    try:
        Path("list").write_text(text)
        first_row("list")
        problems = read(text)
    except InputError as error:
        assert "list" in str(error) and len(str(error)) < 500
    else:
        assert json.loads(json.dumps(problems, allow_nan=False)) == problems
