"""The network's config, plan and controller, and the readers of /proc/net."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from colod.config.convert import convert
from colod.config.keys import InvalidError
from colod.config.net import Net
from colod.control.net import ceiling
from colod.control.net.plan import Band, plan
from colod.core.readings.links import Link, Traffic, Way
from colod.host.net.links import default_routes
from colod.host.net.uplinks import Device, Uplinks

BAND = Band(1000_000, 50_000, 1000_000)
TICK = 0.2


def link(name="eth0", index=2, speed=10**9, running=True):
    return Link(name, index, 1500, 14, speed, running)


def planned(found, has_be=True, **entry):
    return plan(convert(Net, {"interfaces": [{"name": "eth0", **entry}]}), {"eth0": found}, has_be)


def run(demands, band=BAND, config=Net()):  # noqa: B008
    """The ceiling after each tick, with BE always at it. On a full link, both sides lose in proportion."""
    state, ceilings = None, []
    for number, demand in enumerate(demands):
        be = state.rate if state else 0
        got = min(1.0, band.rate / ((be + demand) or 1))
        state = ceiling.step(state, config, band, Traffic(number * TICK, be * got, demand * got))
        ceilings.append(state.rate)
    return ceilings


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"min_percent": 60, "max_percent": 40}, "upside down"),
        ({"interfaces": [{"name": "a", "egress_min": "2Gbit", "egress_max": "1Gbit"}]}, "upside down"),
        ({"interfaces": [{"name": "a", "ingress_min": "2Gbit", "ingress": "1Gbit"}]}, "upside down"),
        ({"interfaces": [{"name": "a"}, {"name": "a"}]}, "a is listed twice"),
        ({"interfaces": [{"name": "../a"}]}, "no link can have this name"),
        ({"interfaces": [{"name": "a", "egress": 100}]}, "out of range"),
        ({"dscp": {"be": 184}}, "only 6 bits"),
        ({"dscp": {"be": "AF51"}}, "no code point has this name"),
    ],
)
def test_bad_tables_are_refused_with_the_cause(table, words):
    with pytest.raises(InvalidError, match=words):
        convert(Net, table)


def test_code_points_have_their_standard_values():
    dscp = convert(Net, {"dscp": {"be": "le", "ls": "AF21", "lsr": " CS5 ", "lse": "46"}}).dscp
    assert (dscp.be, dscp.ls, dscp.lsr, dscp.lse) == (1, 18, 40, 46)


def test_the_config_overrides_the_links_speed_for_each_direction():
    (only,), problems = planned(link(), egress="100Mbit", egress_max="2Mbit", ingress_min="300Mbit")
    assert only.bands[Way.EGRESS] == Band(10**8, 2 * 10**6, 2 * 10**6)
    assert only.bands[Way.INGRESS] == Band(10**9, 3 * 10**8, 10**9)
    assert not problems
    (only,), problems = planned(link(speed=None), egress="100Mbit")
    assert only.bands[Way.INGRESS].rate == 10**8 and not problems


@pytest.mark.parametrize(
    ("found", "cause"),
    [
        (None, "there is no link"),
        (link(speed=None), "no speed"),
        (link(speed=None, running=False), "is down"),
    ],
)
def test_a_link_without_a_rate_is_left_alone(found, cause):
    plans, (problem,) = planned(found)
    assert not plans and cause in problem.cause


def test_a_floor_above_the_links_speed_is_reported_and_not_used():
    (only,), (problem,) = planned(link(), egress_min="2Gbit")
    assert only.bands[Way.EGRESS].least == 5 * 10**7 and "egress_min is above" in problem.cause


def test_marks_need_no_speed_and_no_be_group():
    config = convert(Net, {"dscp": {"ls": 0}})
    (only,), problems = plan(config, {"eth0": link(speed=None)}, has_be=False)
    assert not only.bands and not problems


def test_two_names_of_one_link_get_one_plan():
    plans, (problem,) = plan(Net(), {"eth0": link(), "enp0s3": link("enp0s3")}, True)
    assert len(plans) == 1 and problem.cause == "enp0s3 is another name of eth0"


@pytest.mark.parametrize("demand", [100_000, 300_000, 600_000, 900_000])
def test_a_step_fits_after_two_ticks_and_be_keeps_most_of_the_rest(demand):
    ceilings = run([0] * 5 + [demand] * 10)
    assert ceilings[4] == 960_000
    assert max(ceilings[6:]) + demand <= BAND.rate
    assert min(ceilings[8:]) >= 0.75 * (BAND.rate - demand)


def test_the_ceiling_returns_slowly_and_all_the_way():
    ceilings = run([2 * BAND.rate] * 5 + [0] * 70)
    assert ceilings[4] == BAND.least and ceilings[-1] == 960_000
    assert all(later - earlier <= 100_000 for earlier, later in zip(ceilings[4:], ceilings[9:], strict=False))


def test_a_wobbling_load_causes_few_writes():
    assert len(set(run([300_000, 310_000, 295_000, 305_000] * 50))) == 1


@given(st.lists(st.integers(0, 3 * 10**6), min_size=1), st.integers(1, 10**6), st.integers(1, 10**6))
def test_the_ceiling_stays_in_its_band(demands, one, other):
    band = Band(10**6, min(one, other), max(one, other))
    assert all(band.least <= rate <= band.most for rate in run(demands, band))


def test_default_routes_of_both_families():
    rest = "0003 0 0 0"
    ipv4 = [
        "Iface Destination Gateway Flags RefCnt Use Metric Mask MTU Window IRTT",
        f"tun0 00000000 00000000 {rest} 00000080 0 0 0",
        f"eth0 00000000 010200C0 {rest} 00000000 0 0 0",
        f"* 00000000 00000000 {rest} 00000000 0 0 0",
        f"eth1 000200C0 00000000 {rest} 00FFFFFF 0 0 0",
        "never read",
    ]
    zero = "0" * 32
    ipv6 = [
        f"{zero} {length} {zero} 00 {zero} 400 1 0 3 {name}"
        for length, name in (("00", "lo"), ("40", "a"), ("00", "b"))
    ]
    assert default_routes(ipv4, ipv6) == ["b", "eth0"]


GBIT = 10**9
# No guest has a network card, so what links over one report is made up here, as the kernel would.
REPORTED = {"eth0": GBIT, "eth1": GBIT, "fast": 25 * GBIT, "bond": 2 * GBIT, "standby": GBIT, "virtio": None}


@pytest.mark.parametrize(
    ("devices", "under", "speed"),
    [
        ([Device("br", "bridge"), Device("eth0", master=1), Device("v", "veth", master=1)], "eth0", GBIT),
        ([Device("br", "bridge"), Device("virtio", master=1), Device("t", "tun", master=1)], "virtio", None),
        ([Device("br", "bridge"), Device("v", "veth", master=1, limit=GBIT)], "br", None),
        ([Device("br", "bridge"), Device("eth0", master=1), Device("fast", master=1)], "br", None),
        ([Device("br", "bridge"), Device("eth0", master=1), Device("eth1", master=1)], "br", GBIT),
        (
            [Device("br", "bridge"), Device("eth0", master=1), Device("fast", "", False, master=1)],
            "eth0",
            GBIT,
        ),
        ([Device("v", "vlan", parent=2), Device("br", "bridge"), Device("eth0", master=2)], "eth0", GBIT),
        ([Device("m", "macvlan", parent=2), Device("eth0")], "eth0", GBIT),
        ([Device("m", "macvlan")], "m", None),
        ([Device("v", "vlan", parent=2, limit=GBIT // 2), Device("eth0")], "v", GBIT // 2),
        ([Device("x", "vxlan", parent=2), Device("eth0")], "x", None),
        ([Device("standby", "bond"), Device("eth0", master=1), Device("eth1", master=1)], "standby", GBIT),
        ([Device("bond", "bond"), Device("eth0", master=1), Device("v", "veth", master=1)], "bond", None),
        (
            [Device("b", "bridge"), Device("bond", "bond", master=1), *[Device("eth0", master=2)] * 2],
            "bond",
            2 * GBIT,
        ),
    ],
)
def test_a_virtual_link_has_the_speed_of_the_cards_under_it_or_none(devices, under, speed):
    uplinks = Uplinks(dict(enumerate(devices, 1)), lambda name: REPORTED.get(name, 10 * GBIT))
    assert (devices[uplinks.under(1) - 1].name, uplinks.speed(1, sending=True)) == (under, speed)


def test_a_shaper_on_a_card_slows_only_what_it_sends():
    uplinks = Uplinks({1: Device("eth0", limit=GBIT // 50)}, REPORTED.get)
    assert [uplinks.speed(1, sending) for sending in (True, False)] == [GBIT // 50, GBIT]


def test_only_the_routing_part_of_pyroute2_is_loaded():
    code = "import sys, colod.apply.net.hooks; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pyroute2.iproute" in loaded and "pyroute2.ndb" not in loaded
