"""What the bridge asks of the NodeManager and the ResourceManager."""

import re
from collections.abc import Sequence
from typing import Annotated, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from colod.errors import ColodError
from colod.yarn.sizing import Size
from colod.yarn.web import ForbiddenError, NotFoundError, StandbyError, Web

T = TypeVar("T")

# The epoch is there only after a restart of the ResourceManager.
_CONTAINER = r"\Acontainer_(?:e[0-9]+_)?([0-9]+_[0-9]+)_([0-9]{1,10})_[0-9]+\Z"
_Count = Annotated[int, msgspec.Meta(ge=0, le=2**40)]


class _Resource(msgspec.Struct, rename={"vcores": "vCores"}):
    memory: _Count
    vcores: _Count

    @property
    def size(self) -> Size:
        return Size(self.memory, self.vcores)


class Node(msgspec.Struct, rename="camel"):
    """As the ResourceManager sees it."""

    state: str
    num_containers: _Count
    total_resource: _Resource
    used_resource: _Resource | None = None  # only while the scheduler has the node
    id: str = ""

    @property
    def size(self) -> Size:
        return self.total_resource.size

    @property
    def used(self) -> Size:
        return self.used_resource.size if self.used_resource else Size(0, 0)


class Container(msgspec.Struct):
    """As the NodeManager sees it."""

    id: Annotated[str, msgspec.Meta(pattern=_CONTAINER)]
    state: str
    memory: _Count = msgspec.field(default=0, name="totalMemoryNeededMB")
    vcores: _Count = msgspec.field(default=0, name="totalVCoresNeeded")

    @property
    def size(self) -> Size:
        return Size(self.memory, self.vcores)


class _Overview(msgspec.Struct, rename="camel"):
    scheduler_type: str
    minimum_allocation: _Resource


class _NodeReply(msgspec.Struct):
    node: Node


class _Nodes(msgspec.Struct):
    node: list[Node] = []


class _NodesReply(msgspec.Struct):
    nodes: _Nodes | None


class _Kind(msgspec.Struct):
    type: str


class _SchedulerInfo(msgspec.Struct, rename="camel"):
    scheduler_info: _Kind


class _SchedulerReply(msgspec.Struct):
    scheduler: _SchedulerInfo


class _Property(msgspec.Struct):
    value: str


class _PropertyReply(msgspec.Struct):
    property: _Property


class _Cluster(msgspec.Struct, rename="camel"):
    resource_manager_version: str


class _ClusterReply(msgspec.Struct, rename="camel"):
    cluster_info: _Cluster


class _Attempt(msgspec.Struct, rename="camel"):
    container_id: str = ""


class _Attempts(msgspec.Struct, rename="camel"):
    app_attempt: list[_Attempt] = []


class _AttemptsReply(msgspec.Struct, rename="camel"):
    app_attempts: _Attempts | None


class _Held(msgspec.Struct, rename="camel"):
    container_state: str
    started_time: int = 0


class _Info(msgspec.Struct):
    id: Annotated[str, msgspec.Meta(pattern=r"\A[!-~]{1,255}:[0-9]{1,5}\Z")]


class _InfoReply(msgspec.Struct, rename="camel"):
    node_info: _Info


class _Containers(msgspec.Struct):
    container: list[Container] = []


class _ContainersReply(msgspec.Struct):
    containers: _Containers | None


def attempt_of(container: str) -> str:
    """The path of a container's application attempt."""
    found = re.match(_CONTAINER, container)
    assert found
    return f"/apps/application_{found[1]}/appattempts/appattempt_{found[1]}_{int(found[2]):06d}"


class NodeManager:
    def __init__(self, web: Web, url: str) -> None:
        self.url = url
        self._web = web

    def node_id(self) -> str:
        return self._web.call(self.url, "/ws/v1/node/info", _InfoReply).node_info.id

    def containers(self) -> list[Container]:
        listed = self._web.call(self.url, "/ws/v1/node/containers", _ContainersReply).containers
        return listed.container if listed else []


class ResourceManager:
    """Whichever of them is active."""

    def __init__(self, web: Web, urls: Sequence[str]) -> None:
        self.url = urls[0]  # the last to answer
        self._web = web
        self._urls = urls

    def _call(
        self,
        path: str,
        shape: type[T],
        xml: str | None = None,
        root: str = "/ws/v1/cluster",
        wrapper: str = "",
    ) -> T:
        turns, errors = list(dict.fromkeys([self.url, *self._urls])), {}
        for url in turns:
            try:
                reply = self._web.call(url, root + path, shape, xml, wrapper)
            except ColodError as error:
                errors[url] = error
                # One redirect may lead to an address that the site does not list, but never away from HTTPS.
                active = error.active if isinstance(error, StandbyError) and url in self._urls else None
                if active and active not in turns and urlsplit(active).scheme == urlsplit(url).scheme:
                    turns.append(active)
            else:
                self.url = url
                return reply
        if missing := next((error for error in errors.values() if isinstance(error, NotFoundError)), None):
            raise missing
        causes = dict.fromkeys(errors[url].message for url in sorted(errors))
        hint = next((error.hint for error in errors.values() if error.hint), "")
        forbidden = any(isinstance(error, ForbiddenError) for error in errors.values())
        raise (ForbiddenError if forbidden else ColodError)(
            f"no ResourceManager is usable: {'; '.join(causes)}", hint
        )

    def version(self) -> str:
        return self._call("/info", _ClusterReply).cluster_info.resource_manager_version

    def scheduler(self) -> tuple[str, Size | None]:
        """Its name in lower case, and from Hadoop 3.4 its minimum allocation."""
        try:
            overview = self._call("/scheduler-overview", _Overview, wrapper="scheduler")
        except NotFoundError:
            return self._call("/scheduler", _SchedulerReply).scheduler.scheduler_info.type.lower(), None
        return overview.scheduler_type.lower(), overview.minimum_allocation.size

    def setting(self, name: str) -> str | None:
        """One of its own properties. None if that is not set, or is shown only to administrators."""
        try:
            return self._call(f"?name={name}", _PropertyReply, root="/conf").property.value.strip()
        except (NotFoundError, ForbiddenError):
            return None

    def running_nodes(self) -> list[Node]:
        listed = self._call("/nodes?states=RUNNING", _NodesReply).nodes
        return listed.node if listed else []

    def node(self, name: str) -> Node:
        try:
            return self._call(f"/nodes/{quote(name, safe=':')}", _NodeReply).node
        except NotFoundError:
            cause = f"the ResourceManager does not know the node {name}"
            raise ColodError(cause, "it will once the NodeManager has registered") from None

    def resize(self, name: str, size: Size, timeout_ms: int) -> None:
        """Containers that do not fit are preempted after the timeout."""
        xml = (
            f"<resourceOption><resource><memory>{size.memory}</memory><vCores>{size.vcores}</vCores></resource>"
            f"<overCommitTimeout>{timeout_ms}</overCommitTimeout></resourceOption>"
        )
        self._call(f"/nodes/{quote(name, safe=':')}/resource", dict, xml)

    def masters(self, attempt: str) -> frozenset[str] | None:
        """The ApplicationMaster containers of the attempt's application. None if that is not known.

        ACLs that hide an application leave its attempts listed, with empty ids.
        """
        try:
            listed = self._call(attempt.rpartition("/")[0], _AttemptsReply).app_attempts
        except (NotFoundError, ForbiddenError):
            return None
        ids = frozenset(each.container_id for each in listed.app_attempt) if listed else frozenset()
        return (ids - {""}) or None

    def started(self, container: str) -> int | None:
        """When it was allocated, in milliseconds. None if it has been taken back; 0 if ACLs hide it."""
        try:
            reply = self._call(f"{attempt_of(container)}/containers/{container}", _Held, wrapper="container")
        except NotFoundError:
            return None
        except ForbiddenError:
            return 0
        return None if reply.container_state == "COMPLETE" else reply.started_time
