"""Decides which `containers` rules fit a container. No I/O."""

import json
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from colod.config import Config, Qos
from colod.config.groups import ContainerRule
from colod.model.containers import Container

_HUB = "docker.io/"
_IMPLIED = (f"{_HUB}library/", _HUB, "localhost/")


class Fit(NamedTuple):
    group: str
    number: int  # of the rule
    refusal: str | None  # why a user's engine, which can choose any name or label, may not use the rule

    @property
    def key(self) -> str:
        return f"groups.{self.group}.containers[{self.number}]"


def fits(config: Config, container: Container, uids: Mapping[str, int] = {}) -> list[Fit]:
    """Every rule that fits, in the order in which groups claim. `uids` has the users of `allow_users`."""
    found: list[Fit] = []
    shield = None
    for name, group in config.ranked_groups():
        numbers = [number for number, rule in enumerate(group.containers) if matches(rule, container)]
        if not numbers or container.uid == 0:
            refusal = None
        elif group.qos is not Qos.BE:
            refusal, shield = f"only root's engine can put a container in a {group.qos} group", name
        elif shield:
            refusal = f"group {shield} selects it too, so it is not made BE"
        elif container.uid not in map(uids.get, group.allow_users):
            refusal = f"user {container.uid} is not in groups.{name}.allow_users"
        else:
            refusal = None
        found += (Fit(name, number, refusal) for number in numbers)
    return found


def selector_users(config: Config) -> list[str]:
    return [user for group in config.groups.values() if group.containers for user in group.allow_users]


def matches(rule: ContainerRule, container: Container) -> bool:
    if rule.name and not fnmatchcase(container.name, rule.name.removeprefix("/")):
        return False
    if rule.image and not any(fnmatchcase(each, rule.image) for each in _spellings(container.image)):
        return False
    if not rule.label:
        return True
    key, has_value, wanted = rule.label.partition("=")
    value = dict(container.labels).get(key.strip())
    return value is not None and (
        not has_value or value == wanted.strip() or fnmatchcase(value, wanted.strip())
    )


def _spellings(image: str) -> Iterator[str]:
    """Docker reports an image as it was typed, and Podman in full. A rule should not have to know which."""
    reference = image.partition("@")[0]
    folder, slash, last = reference.rpartition("/")
    repository, tag = folder + slash + last.partition(":")[0], last.partition(":")[2]
    host, has_folder, _ = repository.partition("/")
    if not has_folder:
        repository = f"{_HUB}library/{repository}"
    elif not ("." in host or ":" in host or host == "localhost"):
        repository = _HUB + repository
    ends = {"", f":{tag}" if tag else "" if "@" in image else ":latest", image.removeprefix(reference)}
    names = {repository, *(repository.removeprefix(implied) for implied in _IMPLIED)}
    yield image
    yield from (name + end for name in names for end in ends)


def spelled(rule: ContainerRule) -> str:
    """As in the config."""
    given = ((name, value) for name, value in msgspec.structs.asdict(rule).items() if value is not None)
    return f"{{ {', '.join(f'{name} = {json.dumps(value, ensure_ascii=False)}' for name, value in given)} }}"
