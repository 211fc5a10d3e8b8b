"""The marks that make an incident, and the ranking of its suspects."""

from colod.config import Config, Group, Qos
from colod.core.harm import over_marks
from colod.core.readings.probes import BUCKETS, GroupReading, Histogram, Pressure, Waits
from colod.model.layout import SYSTEM, GroupLayout, HostState, Layout
from colod.record.history.marks import Marks
from colod.record.history.suspects import Member, rank


def test_a_spell_over_a_mark_is_one_incident_and_the_next_waits_out_the_rest():
    config, marks, nothing = Config(groups={"web": Group(Qos.LS)}), Marks(), Histogram((0,) * BUCKETS, 0.0)

    def kinds(at, long_waits=0, **pressure):
        slow = Histogram(tuple(long_waits * (bucket == 26) for bucket in range(BUCKETS)), long_waits * 0.005)
        reading = GroupReading(at, 1.0, Waits(slow, nothing, nothing), pressure=Pressure(**pressure))
        return [
            breach.kind
            for breach in marks.breaches(config, "web", reading, over_marks(config, "web", reading))
        ]

    assert kinds(1, 1) == []  # a single wait is no percentile
    assert kinds(2, 20) == ["runq"]
    assert kinds(3, 20, memory=0.06, io=0.4) == ["memory"]
    assert kinds(1000, 20, io=0.6) == ["io"]
    assert kinds(1001) == []
    assert kinds(1002, 20, io=0.6) == ["runq"]
    assert kinds(1301, 20, io=0.6) == ["io"]


def test_suspicion_follows_the_blame_and_then_the_use():
    classes = {"web": Qos.LS, "db": Qos.LS, "etl": Qos.BE, "spot": Qos.BE}
    host = HostState(
        Config(), Layout(groups={name: GroupLayout(name, qos, None) for name, qos in classes.items()})
    )
    cores = {"web": 1, "db": 6, "etl": 3, "spot": 1, SYSTEM: 2}
    jobs = {Member("etl", "small"): 1, Member("etl", "odd\udcff\x1b"): 2, Member(SYSTEM, "cron.service"): 1}
    ranked = rank(host, "web", cores, {"etl": 0.5}, jobs, {"batch": 0.8, "itself": 0, "other": 0.2})
    assert [(s.name, s.share, s.before, s.job) for s in ranked] == [
        ("etl", 0.6, 0.5, "odd\\udcff\\x1b"),
        ("spot", 0.2, 0, None),
        ("db", 0.15, 0, None),
        (SYSTEM, 0.05, 0, "cron.service"),
    ]
    assert rank(host, "web", cores, None, {})[0].name == "db"
