"""What the bridge asks of the NodeManager and the ResourceManager."""

import re
from collections.abc import Sequence
from typing import Annotated, TypeVar
from urllib.parse import quote, urlsplit

import msgspec

from colod.errors import ColodError
from colod.yarn.sizing import Size
from colod.yarn.web import NotFoundError, StandbyError, Web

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
    used_resource: _Resource = msgspec.field(default_factory=lambda: _Resource(0, 0))

    @property
    def size(self) -> Size:
        return self.total_resource.size

    @property
    def used(self) -> Size:
        return self.used_resource.size


class Container(msgspec.Struct):
    """As the NodeManager sees it."""

    id: Annotated[str, msgspec.Meta(pattern=_CONTAINER)]
    state: str


class Scheduler(msgspec.Struct, rename="camel"):
    scheduler_type: str
    minimum_allocation: _Resource


class _NodeReply(msgspec.Struct):
    node: Node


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

    def _call(self, path: str, shape: type[T], xml: str | None = None) -> T:
        turns, errors = list(dict.fromkeys([self.url, *self._urls])), {}
        for url in turns:
            try:
                reply = self._web.call(url, f"/ws/v1/cluster{path}", shape, xml)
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
        raise ColodError(f"no ResourceManager is usable: {'; '.join(causes)}", hint)

    def version(self) -> str:
        return self._call("/info", _ClusterReply).cluster_info.resource_manager_version

    def scheduler(self) -> Scheduler | None:
        """None before Hadoop 3.4."""
        try:
            return self._call("/scheduler-overview", Scheduler)
        except NotFoundError:
            return None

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

    def masters(self, attempt: str) -> frozenset[str]:
        """The ApplicationMaster containers of the attempt's application."""
        try:
            listed = self._call(attempt.rpartition("/")[0], _AttemptsReply).app_attempts
        except NotFoundError:
            return frozenset()
        return frozenset(each.container_id for each in listed.app_attempt) if listed else frozenset()

    def holds(self, container: str) -> bool:
        try:
            reply = self._call(f"{attempt_of(container)}/containers/{container}", _Held)
        except NotFoundError:
            return False
        return reply.container_state != "COMPLETE"
