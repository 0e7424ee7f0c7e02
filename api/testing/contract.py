"""The contract that every back end must keep, as a base class for pytest. Each test runs in a real child process."""

import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pytest

from tunefleet.devices.backend import backend_of
from tunefleet.devices.worker.cases import UnanswerableError
from tunefleet.devices.worker.probe import probe
from tunefleet.search.messages import FinalOrder
from tunefleet.testing.faulty_workload import write_faulty_workload
from tunefleet.testing.rig import Rig
from tunefleet.workloads.languages import find_language

_PARTIAL = ["FIRST_HALF", "SECOND_HALF", "NOTHING"]
# One source for many tests, so that they share their builds.
NAMES = ["GOOD", "ALSO_GOOD", *_PARTIAL, "PAST_THE_END", "BEFORE_THE_START", "CHANGES_INPUT", "ENDLESS"]


class Checks:
    """The tests. They need the fixtures `language`, which is a name, and `rig`."""

    def source(self, language: str, names: Sequence[str]) -> str:
        """Return a source whose function `run(n, x, y)` behaves as the value of the parameter `V` says.

        `n` is an int32, and the others are arrays of `n` float32. docs/architecture.md lists the names.
        """
        raise NotImplementedError

    def workload(self, folder: Path, language: str, names: Sequence[str], **options: Any) -> Path:
        return write_faulty_workload(folder, language, self.source(language, names), names, **options)

    def test_its_devices_are_proven_and_keep_their_identity(self, language: str, rig: Rig) -> None:
        devices = probe([language]).devices
        assert {device.language for device in devices} == {language}
        assert len({(device.uid, device.driver) for device in devices}) == len(devices)
        usable = [device for device in devices if not device.fault and not device.spare]
        assert usable
        assert len([device for device in usable if device.on_cores]) <= 1
        assert probe([language]).devices == devices

    def test_a_good_config_is_built_and_timed(self, language: str, rig: Rig, tmp_path: Path) -> None:
        result = rig.open(self.workload(tmp_path, language, NAMES))("GOOD")
        assert result.ok, result.message
        assert result.compile_ms
        assert result.samples_ms and min(result.samples_ms) > 0

    def test_a_compile_error_names_the_users_file_and_line(self, language: str, rig: Rig, tmp_path: Path) -> None:
        result = rig.open(self.workload(tmp_path, language, ["GOOD", "SYNTAX"]))("SYNTAX")
        assert result.status == "compile_error"
        (source,) = tmp_path.glob("kernel.*")
        lines = source.read_text().splitlines()
        named = re.findall(rf"{re.escape(source.name)}:(\d+):", result.message)
        assert any("= =" in lines[int(number) - 1] for number in named), result.message

    def test_a_crash_costs_one_trial(self, language: str, rig: Rig, tmp_path: Path) -> None:
        """A GPU says that an access was bad. On a CPU, the process just dies."""
        trial = rig.open(self.workload(tmp_path, language, ["GOOD", "NULL_WRITE"]))
        before, fault, after = (trial(name).status for name in ("GOOD", "NULL_WRITE", "GOOD"))
        assert (before, after) == ("ok", "ok")
        assert fault == "crashed" or (fault == "memory_error" and rig.supervisor.facts.kind == "gpu")

    def test_a_function_that_is_not_there_is_the_workloads_fault(self, language: str, rig: Rig, tmp_path: Path) -> None:
        path = self.workload(tmp_path, language, NAMES)
        path.write_text(path.read_text().replace('function = "run"', 'function = "walk"').replace("./run", "./walk"))
        result = rig.open(path)("GOOD")
        assert result.bad_workload
        assert "walk" in result.message

    def test_a_launch_far_slower_than_the_best_is_pruned(self, language: str, rig: Rig, tmp_path: Path) -> None:
        trial = rig.open(self.workload(tmp_path, language, NAMES), launch_s=60)
        assert trial("GOOD").ok
        result = trial("ENDLESS")
        assert (result.status, result.time_ms) == ("pruned", None)


class MemoryChecks(Checks):
    """The further tests for a back end whose kernels have arrays."""

    def test_the_child_is_replaced_after_a_stray_write_unless_it_survives_faults(
        self, language: str, rig: Rig, tmp_path: Path
    ) -> None:
        trial = rig.open(self.workload(tmp_path, language, NAMES))
        child = rig.supervisor.start()
        assert trial("BEFORE_THE_START").status == "memory_error"
        backend = backend_of(find_language(language))
        assert (rig.supervisor.start() is child) == backend.survives_fault

    @pytest.mark.parametrize(("reference", "fill"), [("2 * x", "0"), ("2 * x", "float('nan')"), (None, "random")])
    def test_unwritten_outputs_are_wrong_whatever_the_answer(
        self, language: str, rig: Rig, tmp_path: Path, reference: str | None, fill: str
    ) -> None:
        trial = rig.open(self.workload(tmp_path, language, NAMES, reference=reference, fill=fill))
        assert trial("GOOD").ok
        for name, count, first in zip(_PARTIAL, ["500", "500", "1,000"], [500, 0, 0], strict=True):
            result = trial(name)
            assert result.status == "wrong_result"
            assert f"y: {count} of 1,000 elements differ; first at [{first}]" in result.message
            assert f"{count} were never written" in result.message

    def test_a_default_that_leaves_outputs_unwritten_cannot_be_the_answer(
        self, language: str, rig: Rig, tmp_path: Path
    ) -> None:
        path = self.workload(tmp_path, language, NAMES, reference=None, space='default = { V = "FIRST_HALF" }')
        with pytest.raises(UnanswerableError, match="no reference") as caught:
            rig.open(path)("GOOD")
        assert caught.value.result
        assert "500 of 1,000 elements were never written" in caught.value.result.message

    @pytest.mark.parametrize(
        ("name", "message"),
        [
            ("PAST_THE_END", "past its end"),
            ("BEFORE_THE_START", "y: written up to 4 bytes before its start"),
            ("CHANGES_INPUT", "x: the input was changed, first at element 3"),
        ],
    )
    def test_a_stray_write_is_blamed_on_its_config_and_not_on_the_next(
        self, language: str, rig: Rig, tmp_path: Path, name: str, message: str
    ) -> None:
        trial = rig.open(self.workload(tmp_path, language, NAMES))
        result = trial(name)
        assert result.status == "memory_error"
        assert message in result.message
        assert trial("GOOD").ok

    def test_every_launch_of_an_in_place_kernel_sees_the_original_values(
        self, language: str, rig: Rig, tmp_path: Path
    ) -> None:
        """The output is checked again after the last timed launch, where it would have doubled many times."""
        path = self.workload(tmp_path, language, ["DOUBLES"], reference="2 * y", access="inout")
        result = rig.open(path)("DOUBLES")
        assert result.ok, result.message
        assert len(result.samples_ms) + len(result.extra["warm_up_ms"]) > 2

    def test_a_kernel_that_goes_wrong_in_a_repeated_launch_is_caught_and_harms_no_other(
        self, language: str, rig: Rig, tmp_path: Path
    ) -> None:
        result = rig.open(self.workload(tmp_path, language, ["GOOD", "LATE"]))("LATE")
        assert result.status == "memory_error"
        assert "in a repeated launch" in result.message
        good, _ = rig.study_state.final(FinalOrder("study", ({"V": "GOOD"}, {"V": "LATE"}), 0))
        assert good and good.result.ok


class Contract(MemoryChecks):
    """Subclass it under a name that starts with `Test`. Set `name` to your language's, and write `source`."""

    name: str

    @pytest.fixture(scope="class")
    @classmethod
    def language(cls) -> str:
        return cls.name

    @pytest.fixture(scope="class")
    @classmethod
    def rig(cls, tmp_path_factory: pytest.TempPathFactory) -> Iterator[Rig]:
        devices = probe([cls.name]).devices
        working = [device for device in devices if not device.fault]
        assert working, [device.fault for device in devices]
        with closing(Rig(working[0].with_cores(1), tmp_path_factory.mktemp("rig"))) as rig:
            yield rig
