"""Ray's Jobs API, over its REST interface. Unlike Ray's own client, this has time limits and needs no import of Ray."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import requires, version
from typing import Any
from urllib.parse import quote, urlsplit

import requests
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from pydantic import AliasPath, BaseModel, ConfigDict, Field

from tunefleet.cluster.addresses import FORMS, find_token, refused_token, without_token
from tunefleet.core.errors import InputError, TuneError

_CONNECT_S = 5
_ANSWER_S = 60
_UPLOAD_S = 600
_STOP_WAIT_S = 30


class UnreachableError(InputError):
    """No Jobs server answers, or it fails."""


class Submission(BaseModel):
    """What a Jobs server tells of a process that it was given. The `metadata` is that which `launch` gave a run."""

    model_config = ConfigDict(defer_build=True)

    job: str = Field("", validation_alias=AliasPath("metadata", "tunefleet_job"))
    workload: str = Field("", validation_alias=AliasPath("metadata", "workload"))
    owner: str = Field("", validation_alias=AliasPath("metadata", "owner"))
    shared_store: str = Field("", validation_alias=AliasPath("metadata", "store"))
    """The URL of the store to which the head writes. It is empty if the rows are mirrored."""
    run: str = Field(validation_alias="submission_id")
    status: str
    """In Ray's words, such as RUNNING or SUCCEEDED."""
    message: str | None = None
    node: str | None = Field(None, validation_alias="driver_node_id")
    """The id of the node that has its log."""
    start_ms: int | None = Field(None, validation_alias="start_time")
    end_ms: int | None = Field(None, validation_alias="end_time")

    @property
    def ending(self) -> str | None:
        """Ray's words on how it ended, or None while it goes on."""
        if self.status in ("PENDING", "RUNNING"):
            return None
        return self.message or self.status


class JobsApi:
    def __init__(self, url: str) -> None:
        self.url = url
        self._session = requests.Session()
        # A proxy from the environment could not reach this machine's loopback.
        self._session.trust_env = urlsplit(url).hostname not in ("localhost", "127.0.0.1", "::1")
        if token := find_token():
            if not (token.isascii() and token.isprintable()):
                raise refused_token(url)
            self._session.headers["Authorization"] = f"Bearer {token}"

    def _call(self, method: str, path: str, answer_s: float = _ANSWER_S, **options: Any) -> Any:
        """Return the answer's JSON, or None if there is no such thing."""
        content = self._request(method, path, answer_s, **options)
        if content is None:
            return None
        try:
            return json.loads(content or "{}")
        except ValueError:
            raise UnreachableError(f"what answers at {self.url} is not a Ray Jobs server. {FORMS}") from None

    def _request(self, method: str, path: str, answer_s: float = _ANSWER_S, **options: Any) -> bytes | None:
        url = f"{self.url}/api/{path}"
        try:
            response = self._session.request(method, url, timeout=(_CONNECT_S, answer_s), **options)
        except requests.RequestException:
            raise UnreachableError(f"no Ray Jobs server answers at {self.url}. {FORMS}") from None
        if response.status_code in (401, 403):
            raise refused_token(self.url)
        if response.status_code >= 500:
            last_line = response.text.strip().rpartition("\n")[2]
            cause = without_token(last_line)[:300]
            raise UnreachableError(f"the cluster at {self.url} answers with an error: {cause}")
        if response.status_code == 404:
            return None
        if not response.ok:
            raise TuneError(f"the cluster at {self.url} refuses: {without_token(response.text)[-300:]}")
        return bytes(response.content)

    def check(self) -> None:
        """Raise unless the cluster is there, takes the token, and has a Ray that this tunefleet works with."""
        answer = self._call("GET", "version", _CONNECT_S)
        if not isinstance(answer, dict) or "ray_version" not in answer:
            raise UnreachableError(f"what answers at {self.url} is not a Ray Jobs server. {FORMS}")
        theirs = str(answer["ray_version"])
        supported = _supported_rays()
        if not supported.contains(theirs, prereleases=True):
            raise InputError(f"the cluster at {self.url} has Ray {theirs}, and this tunefleet needs Ray {supported}.")

    def upload(self, package: bytes) -> str:
        """Return the name under which the cluster keeps this zip file."""
        file = f"_ray_pkg_{hashlib.sha256(package).hexdigest()[:32]}.zip"
        self._call("PUT", f"packages/gcs/{file}", _UPLOAD_S, data=package)
        return f"gcs://{file}"

    def submit(self, name: str, arguments: Sequence[str], package: str | None, metadata: dict[str, str]) -> None:
        """Run `detached.main` with these arguments on the head, among the files of an uploaded `package`."""
        environment: dict[str, Any] = {"env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(_STOP_WAIT_S)}}
        if package:
            environment["working_dir"] = package
        words = shlex.join(["-P", "-m", "tunefleet.cluster.detached.main", version("tunefleet"), *arguments])
        entrypoint = f'exec "$(command -v python || command -v python3)" {words}'
        request = {"submission_id": name, "entrypoint": entrypoint, "runtime_env": environment, "metadata": metadata}
        self._call("POST", "jobs/", json=request)

    def submissions(self) -> list[Submission]:
        """Return tunefleet's own, oldest first."""
        ours = []
        for details in self._call("GET", "jobs/") or []:
            metadata = details.get("metadata") or {}
            if "tunefleet_job" in metadata:
                ours.append(Submission.model_validate(details))
        return sorted(ours, key=lambda submission: submission.start_ms or 0)

    def submission(self, name: str) -> Submission | None:
        details = self._call("GET", f"jobs/{quote(name)}", _CONNECT_S * 2)
        if details is None:
            return None
        return Submission.model_validate(details)

    def ending(self, name: str) -> str | None:
        """Return how a submission ended, or None while it goes on."""
        submission = self.submission(name)
        if submission is None:
            return "the cluster does not know it"
        return submission.ending

    def tail(self, submission: Submission, lines: int) -> str:
        """Return at least a log's last lines. Only Ray's State API can cut it, and a proxy may not pass that on."""
        wanted = {"submission_id": submission.run, "node_id": submission.node, "lines": lines}
        content = None
        with suppress(TuneError):
            content = self._request("GET", "v0/logs/file", params=wanted)
        if content is None:
            return self.log(submission.run)
        return content.decode(errors="replace")

    def log(self, name: str) -> str:
        answer = self._call("GET", f"jobs/{quote(name)}/logs") or {}
        return str(answer.get("logs", ""))

    def stop(self, name: str) -> None:
        self._call("POST", f"jobs/{quote(name)}/stop")

    def delete(self, name: str) -> None:
        self._call("DELETE", f"jobs/{quote(name)}")


def _supported_rays() -> SpecifierSet:
    """The job runs on the cluster's own Ray, so the one on this machine does not matter."""
    requirements = map(Requirement, requires("tunefleet") or [])
    return next(requirement.specifier for requirement in requirements if requirement.name == "ray")
