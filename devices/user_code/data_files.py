"""Large data goes from where it is made to a worker as files, so that no process on the way holds it."""

import shutil
import tempfile
import weakref
from dataclasses import dataclass, replace
from pathlib import Path

from tunefleet.core.errors import InputError
from tunefleet.devices.host.array_files import map_array
from tunefleet.workloads.dataset import Dataset, expected_file, input_file


@dataclass(frozen=True)
class SavedDataset:
    """A dataset without its arrays, and their names."""

    rest: Dataset
    inputs: list[str]
    expected: list[str]

    @classmethod
    def of(cls, dataset: Dataset, parent: Path) -> "SavedDataset":
        try:
            folder = Path(tempfile.mkdtemp(dir=parent))
            dataset.save(folder)
        except OSError as error:
            raise InputError(why_not_saved(parent.parent, error)) from None
        return cls(replace(dataset, inputs={}, expected={}, folder=folder), [*dataset.inputs], [*dataset.expected])

    def open(self) -> Dataset:
        """Return it with mapped arrays. Its files are deleted when that object is gone."""
        folder = self.rest.folder
        assert folder
        inputs = {name: map_array(input_file(folder, name)) for name in self.inputs}
        expected = {name: map_array(expected_file(folder, name)) for name in self.expected}
        dataset = replace(self.rest, inputs=inputs, expected=expected)
        weakref.finalize(dataset, shutil.rmtree, folder, ignore_errors=True)
        return dataset


def why_not_saved(temporary_folder: Path | str, error: OSError) -> str:
    return (
        f"the temporary folder {temporary_folder} cannot take the inputs: "
        f"{error.strerror or 'it is full, or limits the size of a file'}. Free some space, or set TMPDIR."
    )
