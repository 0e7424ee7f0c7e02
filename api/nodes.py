"""The devices of this machine, or of a cluster's nodes."""

from contextlib import closing

from tunefleet.cluster.addresses import is_jobs_url, read_address
from tunefleet.cluster.pool.transport import Unusable, survey
from tunefleet.cluster.ray.transport import RayTransport
from tunefleet.devices.device import Node
from tunefleet.devices.worker.probe import probe
from tunefleet.workloads.languages import all_languages


def list_nodes(address: str | None) -> tuple[list[Node], list[Unusable]]:
    """Probe this machine, or every node of a cluster."""
    address = read_address(address)
    if not address:
        return [probe()], []
    if is_jobs_url(address):
        from tunefleet.cluster.detached.errands import survey_cluster
        from tunefleet.cluster.detached.jobs_api import JobsApi

        return survey_cluster(JobsApi(address))
    languages = [language.name for language in all_languages()]
    with closing(RayTransport(languages, address)) as transport:
        return survey(transport)
