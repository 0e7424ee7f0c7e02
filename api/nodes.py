"""The devices of this machine, or of a cluster's nodes."""

from contextlib import closing, suppress
from dataclasses import replace

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.pool.transport import Unusable, survey
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.core.errors import TuneError
from tunefleet.devices.device import Device, Node
from tunefleet.devices.worker.probe import probe
from tunefleet.workloads.languages import all_languages


def list_nodes(address: str | None) -> tuple[list[Node], list[Unusable]]:
    """Probe this machine, or every node of a cluster."""
    address = read_address(address)
    if not address:
        return [_this_machine()], []
    if is_jobs_url(address):
        from tunefleet.cluster.detached.jobs_api import JobsApi
        from tunefleet.cluster.detached.launch import survey_cluster

        return survey_cluster(JobsApi(address))
    languages = [language.name for language in all_languages()]
    with closing(RayTransport(languages, address)) as transport:
        return survey(transport)


def _this_machine() -> Node:
    """A driver that crashes when it is asked must not hide the other languages' devices. `tune doctor` tells of it."""
    machine = probe([])
    devices: list[Device] = []
    for language in all_languages():
        with suppress(TuneError):
            devices += probe([language.name]).devices
    return replace(machine, devices=tuple(devices))
