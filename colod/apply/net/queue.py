"""BE's queue for one direction of one link: an ifb device of colod's own, and the qdiscs on it.

tbf                  only on a slow link, and only to split GSO packets
  htb, class :2      the peak rate
    :15              a lane for the copies with which the classifier stops the queue
    :1               the ceiling
      :11 :12 :13    a lane for each priority, which share the ceiling by weight
        fq_codel     or bfifo, where the kernel lacks it
      :17            a lane like :13 with a ceiling of its own, for the jobs that the slowdown budget holds
      :14            a lane that drops what comes
"""

import errno
import time
from typing import Any

from colod.apply.net import tc
from colod.apply.net.rtnl import Rtnl

# HTB obeys a class that a packet names itself, so the handle is one that an admin's own rules are unlikely to use.
_HTB, _TBF = 0xC010_0000, 0x2_0000
_CEILING, _PEAK = _HTB + 1, _HTB + 2
_ROOT = 0xFFFF_FFFF
_HELD_LANE = _HTB + 0x17
_WEIGHTS = {_HTB + 0x11: 16, _HTB + 0x12: 4, _HTB + 0x13: 1, _HELD_LANE: 1}
_DEFAULT_LANE = 0x12
_DROP_LANE, _COPY_LANE = _HTB + 0x14, _HTB + 0x15
_GSO_BYTES = 1 << 16
_ETHERNET_HEADER = 14
_LEAST_RATE = 8000
# A service's packet may wait behind one burst of BE's.
_BURST_SECONDS = 0.00025
# BE can make up for so long a wait. The ceiling itself follows a longer burst of a service's.
_CATCH_UP_SECONDS = 0.1
# A class that owns next to nothing has to borrow the rest, so it stays within its parents' rates.
_OWNED = tc.Bucket(_LEAST_RATE // 8, 64)
_MOST_TBF_RATE = 2**35 - 8  # that pyroute2 can set
_FIFO_SECONDS = 0.005
_FIFO_FRAMES = 32
_DRAIN_SECONDS = 3.0
_NO_IPV6_ADDRESS = {"attrs": [("AF_INET6", {"attrs": [("IFLA_INET6_ADDR_GEN_MODE", 1)]})]}


class Queue:
    """Rates are in bits a second. The caller has put the device's name in the journal."""

    def __init__(self, rtnl: Rtnl, name: str, link_rate: int, mtu: int, lane_program: int) -> None:
        self.name = name
        self.rate = link_rate
        self._link_rate = link_rate
        self._buckets: dict[int, tc.Bucket] = {}  # as last set, by class
        self._rtnl = rtnl
        self._frame = mtu + _ETHERNET_HEADER
        with rtnl.doing(f"make the ifb device {name}") as ip:
            ip.link("add", ifname=name, kind="ifb", mtu=mtu)
            self.index: int = ip.link("get", ifname=name)[0]["index"]
        with rtnl.doing(f"keep addresses off {name}", errno.EAFNOSUPPORT) as ip:
            ip.link("set", index=self.index, IFLA_AF_SPEC=_NO_IPV6_ADDRESS)
        with rtnl.doing(f"build the queue on {name}") as ip:
            self._build(ip, lane_program)
            ip.link("set", index=self.index, state="up")

    def _build(self, ip: Any, lane_program: int) -> None:
        index, rate = self.index, self.rate
        burst = self._burst(rate)
        if splits := burst < _GSO_BYTES:
            fast = min(32 * rate, _MOST_TBF_RATE)
            ip.tc("add", "tbf", index, _TBF, rate=f"{fast}bit", burst=burst, limit=burst)
        ip.tc("add", "htb", index, _HTB, parent=_TBF + 1 if splits else _ROOT, default=_DEFAULT_LANE)
        for handle, parent in ((_PEAK, _HTB), (_CEILING, _PEAK), (_COPY_LANE, _PEAK)):
            ip.tc("add-class", "htb", index, handle, parent=parent, **self._limits(rate))
        fifo = min(max(round(rate / 8 * _FIFO_SECONDS), _FIFO_FRAMES * self._frame), 2**30)
        ip.tc("modules").setdefault("bfifo", ip.tc("modules")["pfifo"])  # they take the same option
        for lane, weight in _WEIGHTS.items():
            limits = {
                "rate": f"{_LEAST_RATE}bit",
                "burst": _OWNED.burst,
                "ceil": f"{2 * rate}bit",
                "cburst": 4 * burst,
            }
            ip.tc(
                "add-class",
                "htb",
                index,
                lane,
                parent=_CEILING,
                quantum=weight * min(burst, _GSO_BYTES),
                **limits,
            )
            self.fair = False
            with self._rtnl.doing(f"add a fair queue to {self.name}", errno.ENOENT):
                ip.tc("add", "fq_codel", index, 0, parent=lane)
                self.fair = True
            if not self.fair:
                ip.tc("add", "bfifo", index, 0, parent=lane, limit=fifo)
        ip.tc("add-class", "htb", index, _DROP_LANE, parent=_CEILING, **self._limits(_LEAST_RATE))
        ip.tc("add", "bfifo", index, 0, parent=_DROP_LANE, limit=1)
        ip.tc("add", "bfifo", index, 0, parent=_COPY_LANE, limit=2**30)
        at_once = tc.Bucket(4 * rate, 32 * _GSO_BYTES)
        tc.change_htb_class(index, _COPY_LANE, at_once, at_once, _GSO_BYTES)
        self.limit(rate)
        ip.tc("add-filter", "bpf", index, 1, parent=_HTB, prio=1, fd=lane_program, name="lane")

    def _burst(self, rate: int) -> int:
        return max(2 * self._frame, round(rate / 8 * _BURST_SECONDS))

    def _limits(self, rate: int) -> dict[str, Any]:
        burst = self._burst(rate)
        return {"rate": f"{rate}bit", "burst": burst, "cburst": burst, "quantum": _GSO_BYTES}

    def limit(self, rate: int, peak: int | None = None, held_rate: int | None = None) -> None:
        """With a `peak` rate, BE can save up some of its ceiling while it has to wait."""
        rate, unbound = max(_LEAST_RATE, rate // 8 * 8), 2 * self._link_rate
        ceiling, top = self._bucket(rate), self._bucket(peak or unbound)
        if peak:
            ceiling = ceiling._replace(burst=max(ceiling.burst, round(ceiling.rate * _CATCH_UP_SECONDS)))
            top = top._replace(burst=max(self._frame, round(top.rate * _BURST_SECONDS)))
        self._set(_CEILING, _OWNED, ceiling, _GSO_BYTES)
        self.rate = rate
        self._set(_PEAK, top, top, _GSO_BYTES)
        quantum = min(self._burst(self._link_rate), _GSO_BYTES)
        self._set(_HELD_LANE, _OWNED, self._bucket(held_rate or unbound), quantum)

    def _set(self, handle: int, owned: tc.Bucket, ceiling: tc.Bucket, quantum: int) -> None:
        if self._buckets.get(handle) != ceiling:
            with self._rtnl.doing(f"set the rate of {self.name}"):
                tc.change_htb_class(self.index, handle, owned, ceiling, quantum)
            self._buckets[handle] = ceiling

    def _bucket(self, rate: int) -> tc.Bucket:
        return tc.Bucket(rate // 8, self._burst(rate))

    def intact(self) -> bool:
        """Whether the kernel shows the device up, and the rates that were last set."""
        rates = tc.htb_ceilings(self.index) if tc.link_state(self.index).up else {}
        as_set = all(rates.get(handle) == bucket.rate for handle, bucket in self._buckets.items())
        return as_set and rates.keys() >= {_DROP_LANE, _COPY_LANE, *_WEIGHTS}


def remove_queue(rtnl: Rtnl, name: str) -> None:
    """Removes a device that no filter sends to any more, once what it holds has left."""
    device = rtnl.link(name)
    if device is None or device.get(("linkinfo", "kind")) != "ifb":
        return
    index, deadline = device["index"], time.monotonic() + _DRAIN_SECONDS
    if _holds_packets(rtnl, index):
        with rtnl.doing(f"lift the rate of {name}", errno.ENOENT, errno.EINVAL) as ip:
            for handle, parent in ((_CEILING, _PEAK), (_HELD_LANE, _CEILING)):
                ip.tc(
                    "change-class", "htb", index, handle, parent=parent, rate="1000gbit", quantum=_GSO_BYTES
                )
        while _holds_packets(rtnl, index) and time.monotonic() < deadline:
            time.sleep(0.01)
    with rtnl.doing(f"remove {name}", errno.ENODEV) as ip:
        ip.link("del", index=index)


def _holds_packets(rtnl: Rtnl, index: int) -> bool:
    return any(qdisc.get_attr("TCA_STATS")["qlen"] for qdisc in rtnl.qdiscs(index))
