"""The process in which a workload's Python code makes inputs and answers."""

from tunefleet.core.errors import InputError, TuneError
from tunefleet.devices.user_code.data_files import SavedDataset
from tunefleet.devices.user_code.file_reads import FileReads
from tunefleet.devices.user_code.process import connect
from tunefleet.workloads.dataset import make_dataset
from tunefleet.workloads.instance import Instance
from tunefleet.workloads.user_code import WorkloadCode


def main() -> None:
    connection = connect()
    workload, folder = connection.recv()
    try:
        code = WorkloadCode(workload.bundle, folder, connection.send)
        reads = FileReads(workload.bundle, folder)
    except OSError as error:
        connection.send(TuneError(f"the temporary folder {folder} cannot take the workload's files: {error}"))
        return
    while True:
        try:
            draw, save_in = connection.recv()
        except EOFError:
            return
        try:
            dataset = make_dataset(Instance(workload, draw.problem, variant=draw.variant), draw.seed, draw.reach, code)
            read = reads.news()
            connection.send((SavedDataset.of(dataset, save_in) if save_in else dataset, read))
            del dataset
        except InputError as error:
            connection.send(error)


if __name__ == "__main__":
    main()
