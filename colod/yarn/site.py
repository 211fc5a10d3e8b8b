"""Reads the site's own Hadoop configuration, by Hadoop's rules."""

import os
import re
import socket
from collections.abc import Iterator, Mapping
from pathlib import Path
from xml.etree import ElementTree

from colod.errors import ColodError, ConfigError
from colod.yarn.config import base_url
from colod.yarn.sizing import Size

_INCLUDE, _FALLBACK = (f"{{http://www.w3.org/2001/XInclude}}{name}" for name in ("include", "fallback"))
_VARIABLE = re.compile(r"\$\{([^${}\s]+)\}")
_MAX_DEPTH = 20
_FILES = ("core-site", "yarn-site", "resource-types", "node-resources", "capacity-scheduler")
_RESOURCE, _SIZE_RESOURCES = "yarn.nodemanager.resource-type.", ("memory-mb", "vcores")
_DEFAULTS = {"yarn.resourcemanager.hostname": "0.0.0.0", "yarn.nodemanager.hostname": "0.0.0.0"}
_CGROUP_FEATURES = ("resource.cpu", "resource.memory", "resource.disk", "resource.network")
LAZY_PREEMPTION = "yarn.scheduler.capacity.lazy-preemption-enabled"
# For memory, then vcores. The scheduler goes by the second if that is set, but registration by the first.
MINIMUM_KEYS = (
    ("yarn.scheduler.minimum-allocation-mb", "yarn.resource-types.memory-mb.minimum-allocation"),
    ("yarn.scheduler.minimum-allocation-vcores", "yarn.resource-types.vcores.minimum-allocation"),
)


class UnknownVariableError(ColodError):
    """The NodeManager may yet start, and define it."""


class Site:
    def __init__(self, folder: Path, java_properties: Mapping[str, str] = {}) -> None:
        self._java_properties = java_properties
        self.folder = folder
        self._values = dict(_DEFAULTS)
        final: set[str] = set()
        if not os.path.exists(folder / "yarn-site.xml"):
            hint = "set hadoop_conf in the bridge's config, or HADOOP_CONF_DIR"
            raise ConfigError(f"there is no {folder / 'yarn-site.xml'} that this user can see", hint)
        for file in (folder / f"{stem}.xml" for stem in _FILES):
            for name, value, is_final in _read(file, 0) if os.path.exists(file) else ():
                if name not in final:
                    self._values[name] = value
                final |= {name} if is_final else set()

    def get(self, name: str, default: str = "") -> str:
        value = self._expanded(name, default)
        if left := _VARIABLE.search(value):
            raise UnknownVariableError(
                f"{self.folder}: {name} uses {left[0]}, which neither the files nor a running NodeManager define",
                f"start the NodeManager and run this as its user, or define {left[1]} in yarn-site.xml",
            )
        return value

    def _expanded(self, name: str, default: str = "") -> str:
        value = self._values.get(name, default)
        for _ in range(_MAX_DEPTH):
            if (expanded := _VARIABLE.sub(self._variable, value)) == value:
                return value.strip()
            if len(value := expanded) > 1 << 20:
                break
        raise ConfigError(f"{self.folder}: {name} refers to itself without end")

    def _variable(self, found: re.Match[str]) -> str:
        if from_environment := re.fullmatch(r"env\.(\w+)(?:(:?-)(.*))?", found[1]):
            name, rule, default = from_environment.groups()
            value = os.environ.get(name)
            if value is None or (rule == ":-" and not value):
                return found[0] if rule is None else default
            return value
        return self._java_properties.get(found[1], self._values.get(found[1], found[0]))

    def flag(self, name: str) -> bool:
        return self.get(name).lower() == "true"

    def number(self, name: str, default: int) -> int:
        text = self.get(name) or str(default)
        if not re.fullmatch(r"[+-]?[0-9]{1,15}", text):
            raise ConfigError(f"{self.folder}: {name}: {text!r} is not a whole number")
        return int(text)

    def words(self, name: str) -> list[str]:
        return [word.strip() for word in self._expanded(name).split(",") if word.strip()]

    def resourcemanagers(self) -> list[str]:
        suffixes = [""]
        if self.flag("yarn.resourcemanager.ha.enabled"):
            suffixes = [f".{name}" for name in self.words("yarn.resourcemanager.ha.rm-ids")]
            if not suffixes:
                raise ConfigError(f"{self.folder}: HA is on, but yarn.resourcemanager.ha.rm-ids is empty")
        return [self._web("yarn.resourcemanager", suffix, 8088, 8090) for suffix in suffixes]

    def nodemanager(self) -> str:
        return self._web("yarn.nodemanager", "", 8042, 8044)

    def _web(self, stem: str, suffix: str, http_port: int, https_port: int) -> str:
        secure = self.get("yarn.http.policy").upper() == "HTTPS_ONLY"
        name = f"{stem}.webapp.{'https.' if secure else ''}address{suffix}"
        address = self.get(name) or self.get(f"{stem}.hostname{suffix}")
        if address and not re.search(r":[^\]]*$", address):
            address += f":{https_port if secure else http_port}"
        if address.startswith("0.0.0.0:"):  # certificates and principals name the host
            address = socket.getfqdn() + address.removeprefix("0.0.0.0")
        try:
            return base_url(f"{'https' if secure else 'http'}://{address}")
        except ValueError:
            cause = f"{self.folder}: {name}: {address!r} is not a host with a fixed port"
            raise ConfigError(cause, "set it, or give the address in the bridge's config") from None

    def minimum(self) -> Size:
        """The scheduler's minimum allocation, if the ResourceManager has the same files."""
        return Size(
            *(
                max(1, self.number(old, usual), self.number(new, 1))
                for (old, new), usual in zip(MINIMUM_KEYS, (1024, 1), strict=True)
            )
        )

    def own_size(self) -> Size:
        """What the NodeManager starts with, unless it measures the hardware."""
        memory = self.number("yarn.nodemanager.resource.memory-mb", -1)
        vcores = self.number("yarn.nodemanager.resource.cpu-vcores", -1)
        return Size(memory if memory > 0 else 8192, vcores if vcores > 0 else 8)

    def sizes_itself(self) -> bool:
        """Whether the NodeManager may start with another size than `own_size`."""
        detects = self.flag("yarn.nodemanager.resource.detect-hardware-capabilities")
        return detects or any(name in _SIZE_RESOURCES for name in self._declared())

    def other_resources(self) -> list[str]:
        """What this node has besides memory and vcores, such as GPUs. Any resizing sets those to 0."""
        declared = (name for name in self._declared() if name not in _SIZE_RESOURCES)
        return list(dict.fromkeys([*self.words("yarn.nodemanager.resource-plugins"), *declared]))

    def _declared(self) -> list[str]:
        names = (name for name in self._values if name.startswith(_RESOURCE))
        return [name.removeprefix(_RESOURCE) for name in names if re.search("[1-9]", self.get(name))]

    def scheduler(self) -> str:
        return self.get("yarn.resourcemanager.scheduler.class", "CapacityScheduler").rpartition(".")[2]

    def counts_vcores(self) -> bool:
        calculator = self.get("yarn.scheduler.capacity.resource-calculator")
        return self.scheduler() == "FairScheduler" or calculator.endswith("DominantResourceCalculator")

    def preempts_lazily(self) -> bool:
        """Then a smaller node ends no container."""
        return self.scheduler() != "FairScheduler" and self.flag(LAZY_PREEMPTION)

    def job_users(self) -> bool:
        """Whether containers may run as other users than the NodeManager's."""
        return self.get("yarn.nodemanager.container-executor.class").endswith("LinuxContainerExecutor")

    def cgroup(self) -> str | None:
        """The cgroup in which the NodeManager makes one for each container, if it does."""
        stem = "yarn.nodemanager.linux-container-executor"
        limits = (f"yarn.nodemanager.{kind}.enabled" for kind in _CGROUP_FEATURES)
        handled = self.get(f"{stem}.resources-handler.class").endswith("CgroupsLCEResourcesHandler")
        if self.job_users() and (handled or any(map(self.flag, limits))):
            return "/" + self.get(f"{stem}.cgroups.hierarchy", "/hadoop-yarn").strip("/")
        return None

    def bash_env(self) -> str:
        listed = dict(word.partition("=")[::2] for word in self.words("yarn.nodemanager.admin-env"))
        return self.get("yarn.nodemanager.admin-env.BASH_ENV") or listed.get("BASH_ENV", "")


def _read(file: Path, depth: int) -> list[tuple[str, str, bool]]:
    if depth > _MAX_DEPTH:
        raise ConfigError(f"{file}: it includes itself")
    try:
        return list(_properties(ElementTree.parse(file).getroot(), file, depth))
    except OSError as error:
        raise ConfigError(f"{file}: {error.strerror}", "run this as the NodeManager's user") from None
    except (ElementTree.ParseError, ValueError, LookupError, RecursionError) as error:
        raise ConfigError(f"{file}: not valid XML: {error}") from None


def _properties(element: ElementTree.Element, file: Path, depth: int) -> Iterator[tuple[str, str, bool]]:
    if element.tag == "property":
        name, value, final = (element.findtext(key) or element.get(key) for key in ("name", "value", "final"))
        if name and value:
            yield name.strip(), value, final == "true"
    elif element.tag == _INCLUDE:
        included = file.parent / re.sub(r"^file:(//)?", "", element.get("href", ""))
        fallback = element.find(_FALLBACK)
        if fallback is None or os.path.exists(included):
            yield from _read(included, depth + 1)
        else:
            yield from _properties(fallback, file, depth)
    else:
        for child in element:
            yield from _properties(child, file, depth)
