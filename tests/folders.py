"""Where the checkout lies, and the optional folder of large inputs beside it."""

from pathlib import Path

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
