"""The process in which a workload's Python code makes inputs and answers."""

from tunefleet.core.errors import InputError
from tunefleet.devices.user_code.data_files import SavedDataset
from tunefleet.devices.user_code.serving import connect, requests_on, unpack
from tunefleet.workloads.dataset import make_dataset
from tunefleet.workloads.instance import Instance


def main() -> None:
    connection = connect()
    workload, folder = connection.recv()
    code, reads = unpack(connection, workload.bundle, folder)
    for draw, save_in in requests_on(connection):
        try:
            dataset = make_dataset(Instance(workload, draw.problem, variant=draw.variant), draw.seed, draw.reach, code)
            read = reads.news()
            connection.send((SavedDataset.of(dataset, save_in) if save_in else dataset, read))
            del dataset
        except InputError as error:
            connection.send(error)


if __name__ == "__main__":
    main()
