"""The daemon's own replies as a source of metrics, and how to find a figure in them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from colod.config import Config
from colod.record.metrics.exposition import Samples

MOST_DEVICES = 32  # disks, and as many links

Labelled = Iterator[tuple[dict[str, object], Any]]
Read = Callable[["Replies"], Samples]


class Replies:
    def __init__(
        self,
        config: Config,
        status: dict[str, Any],
        capacity: dict[str, Any],
        events: Counter[tuple[str, str]],
        own: dict[str, Any],
    ) -> None:
        by_name = {group["name"]: group for group in status["groups"]}
        ranked = [by_name[name] for name, _ in config.ranked_groups() if name in by_name]
        self.all_groups, self.groups = ranked, ranked[: config.metrics.max_groups]
        self.config, self.events = config, events
        self.tree = status | status["features"] | {"groups": None, "capacity": capacity, "own": own}
        self.features: dict[str, dict[str, Any]] = status["features"]
        self.disks, self.links = (find(self.tree, path) or [] for path in ("io.disks", "net.links"))


def find(tree: Any, path: str) -> Any:
    for key in path.split("."):
        tree = tree.get(key) if isinstance(tree, Mapping) else None
    return tree


def the_node(source: Replies) -> Labelled:
    yield {}, source.tree


def each_group(source: Replies) -> Labelled:
    return (({"group": group["name"], "qos": group["qos"]}, group) for group in source.groups)


def each_disk(source: Replies) -> Labelled:
    return (({"disk": disk["name"]}, disk) for disk in source.disks[:MOST_DEVICES])


def each_link(source: Replies) -> Labelled:
    for link in source.links[:MOST_DEVICES]:
        yield from (({"link": link["name"], "direction": way}, link[way]) for way in ("egress", "ingress"))


def figure(
    things: Callable[[Replies], Labelled], path: str, scale: float = 1.0, **split: Mapping[str, str]
) -> Read:
    """The figure at `path` in each thing; a list counts as its length.

    `split` adds labels. Each maps its values to what stands for `{label}` in the path.
    """
    variants: list[tuple[dict[str, str], str]] = [({}, path)]
    for label, parts in split.items():
        variants = [
            (labels | {label: value}, at.replace(f"{{{label}}}", part))
            for labels, at in variants
            for value, part in parts.items()
        ]

    def read(source: Replies) -> Samples:
        for labels, thing in things(source):
            for more, at in variants:
                if (value := find(thing, at)) is not None:
                    yield labels | more, (len(value) if isinstance(value, list) else value) * scale

    return read
