"""Lists of problems, as people and spreadsheets save them."""

from pathlib import Path
from types import SimpleNamespace

import pytest

from tunefleet.core.errors import InputError
from tunefleet.workloads.readers.problem_list import read_problem_list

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
