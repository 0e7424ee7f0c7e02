import sys
from pathlib import Path

import pytest

from tunefleet import diagnosis

OURS = "from tunefleet.__main__ import main"
BY_PIP = """#!/venv/bin/python
# -*- coding: utf-8 -*-
import re
import sys
from ray.tune.cli.scripts import cli
if __name__ == '__main__':
    sys.argv[0] = re.sub(r'(-script\\.pyw|\\.exe)?$', '', sys.argv[0])
    sys.exit(cli())
"""
BY_UV = """#!/bin/sh
'''exec' '/a long/path/python' "$0" "$@"
' '''
import sys
from ray.tune.cli.scripts import cli
if __name__ == "__main__":
    if sys.argv[0].endswith("-script.pyw"):
        sys.argv[0] = sys.argv[0][:-11]
    elif sys.argv[0].endswith(".exe"):
        sys.argv[0] = sys.argv[0][:-4]
    sys.exit(cli())
"""


@pytest.fixture
def fix(tmp_path, monkeypatch):
    Path("tunefleet").write_text(OURS)
    monkeypatch.setattr(sys, "argv", [str(tmp_path / "tunefleet")])
    return lambda: next(diagnosis.diagnose(fix=True, ray=False))


@pytest.mark.parametrize("text", [BY_PIP, BY_UV, None])
def test_rays_script_or_a_missing_one_is_replaced(fix, text):
    if text:
        Path("tune").write_text(text)
    assert fix().level == "ok" and Path("tune").read_text() == OURS


@pytest.mark.parametrize(
    "content",
    [b"#!/bin/sh\necho guitar\n", b"", b"\x7fELF\xff\0", b"import ray.tune\n", BY_PIP.encode() + b"print('mine')\n"],
)
def test_a_users_own_file_is_left_alone_and_named(fix, content, tmp_path):
    Path("tune").write_bytes(content)
    finding = fix()
    assert finding.level == "error" and f"{tmp_path / 'tune'} is not Ray's" in finding.detail
    assert Path("tune").read_bytes() == content


def test_a_link_to_nothing_is_left_alone(fix):
    Path("tune").symlink_to("unmounted")
    assert fix().level == "error" and Path("tune").readlink() == Path("unmounted")
