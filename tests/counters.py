"""A made-up folder of RAPL counters."""

from pathlib import Path

RANGE_UJ = 1_000_000
_PACKAGES = 8


def make_counters(monkeypatch, range_uj=RANGE_UJ):
    """Return the file of the one count. Every zone shows it, so a meter that adds a wrong zone reads double."""
    folder = Path("powercap").absolute()
    count = Path("count").absolute()
    count.write_text(f"{range_uj - 1:20}\n")
    zones = {f"intel-rapl:{_PACKAGES}": "psys"}
    for socket in range(_PACKAGES):
        zones[f"intel-rapl:{socket}"] = zones[f"intel-rapl-mmio:{socket}"] = f"package-{socket}"
        zones[f"intel-rapl:{socket}:0"] = "core"
    for zone, name in zones.items():
        (folder / zone).mkdir(parents=True)
        (folder / zone / "name").write_text(f"{name}\n")
        (folder / zone / "max_energy_range_uj").write_text(f"{range_uj}\n")
        (folder / zone / "energy_uj").symlink_to(count)
    monkeypatch.setenv("TUNE_POWERCAP_DIR", str(folder))
    monkeypatch.setenv("COUNT_FILE", str(count))
    return count
