"""Makes the backends, and a reader for each part of the snapshot."""

from collections.abc import Callable
from functools import partial

from colod.apply.backend import Backends
from colod.apply.context import Context
from colod.apply.evict.backend import EvictBackend
from colod.apply.forecast import ForecastStore
from colod.apply.holds import HoldBackend, SpaceHoldBackend
from colod.apply.net.backend import NetBackend
from colod.apply.quotas.backend import QuotaBackend, quota_journal
from colod.apply.resctrl.backend import ResctrlBackend
from colod.apply.settings.backend import SettingsBackend
from colod.apply.tuning import TuningBackend
from colod.control.cpu.plan import CEILING
from colod.core.snapshot import Source
from colod.host import lxcfs
from colod.host.cores.lenders import LendersReader
from colod.host.cores.locality import BePagesReader, LocalityReader
from colod.host.cores.meter import CoresReader
from colod.host.cores.sysfs import NodesReader
from colod.host.cpu import CpuReader
from colod.host.disks.sleepers import SleepsReader
from colod.host.disks.survey import DiskSurveyReader
from colod.host.disks.use import DisksReader
from colod.host.health.reader import HealthReader
from colod.host.jobs.demand import DemandReader
from colod.host.jobs.figures import JobsReader
from colod.host.jobs.locks import LocksReader
from colod.host.latency.cycles import CyclesReader
from colod.host.latency.pages import PagesReader
from colod.host.latency.responses import ResponsesReader
from colod.host.latency.suspects import SuspectsReader
from colod.host.memory.use import MemoryReader
from colod.host.net.links import LinksReader
from colod.host.net.traffic import TrafficReader
from colod.host.probes.reader import ProbesReader
from colod.host.quotas import QuotasReader
from colod.host.reader import OnDemand, Reported
from colod.host.resctrl import ResctrlReader
from colod.host.sampler import Sampler
from colod.host.space.reader import SpaceReader
from colod.model.settings import CPU_MAX
from colod.model.standing import Deferred
from colod.record.jobs.ledger import Ledger


class Parts:
    def __init__(self, context: Context, deferred: Callable[[], tuple[Deferred, ...]]) -> None:
        def changed(source: Source) -> Callable[[], None]:
            return lambda: self.sampler.refresh(source)

        def ceiling_quotas() -> dict[str, float]:
            wants = (want for _, want in values.wanted() if want.reason == CEILING)
            return {want.cgroup.path: want.value.cores for want in wants if want.setting is CPU_MAX}

        cgroups, values = context.cgroups, context.actuator.values
        self.evict = EvictBackend(context, changed(Source.EVICTIONS))
        self.forecast = ForecastStore(context.state_dir, context.events)
        net = NetBackend(context, changed(Source.HOOKED))
        resctrl = ResctrlBackend(context, changed(Source.RESCTRL_GROUPS))
        settings = SettingsBackend(context)
        holds = HoldBackend(context, self.evict.freezer, changed(Source.HOLDING))
        space_holds = SpaceHoldBackend(context, self.evict.freezer, changed(Source.SPACE_HOLDING))
        quotas = QuotaBackend(quota_journal(context.state_dir) if context.state_dir else context.journal)
        self.ledger = Ledger(
            context, self.evict.steps.identities, lambda: self.evict.report.current, changed(Source.TERMS)
        )
        self.backends = Backends(
            [
                self.evict,
                holds,
                space_holds,
                net,
                resctrl,
                self.forecast,
                settings,
                TuningBackend(context.journal),
                quotas,
            ]
        )
        self.sampler: Sampler = Sampler(
            {
                Source.CPU: CpuReader(cgroups, ceiling_quotas),
                Source.PROBES: ProbesReader(cgroups),
                Source.RESPONSES: ResponsesReader(cgroups),
                Source.PAGES: PagesReader(),
                Source.CYCLES: CyclesReader(cgroups),
                Source.SUSPECTS: SuspectsReader(cgroups),
                Source.MEMORY: MemoryReader(cgroups),
                Source.JOBS: JobsReader(cgroups),
                Source.DEMAND: DemandReader(cgroups, self.evict.freezer.can_freeze, ceiling_quotas),
                Source.LOCKS: LocksReader(cgroups),
                Source.DISK_SURVEY: DiskSurveyReader(cgroups),
                Source.DISKS: DisksReader(cgroups),
                Source.SLEEPS: SleepsReader(cgroups),
                Source.LINKS: LinksReader(),
                Source.TRAFFIC: TrafficReader(net.shaper.counts),
                Source.QUOTAS: QuotasReader(cgroups, partial(values.original, CPU_MAX)),
                Source.CORES: CoresReader(cgroups),
                Source.LENDERS: LendersReader(cgroups),
                Source.NODES: NodesReader(),
                Source.BE_PAGES: BePagesReader(cgroups),
                Source.LOCALITY: LocalityReader(cgroups),
                Source.RESCTRL: ResctrlReader(),
                Source.HEALTH: HealthReader(cgroups),
                Source.PROGRAMS: OnDemand("colod.host.programs.reader", "ProgramsReader", cgroups),
                Source.SPACE: SpaceReader(cgroups),
                Source.LXCFS: Reported(lxcfs.point),
                Source.EVICTIONS: Reported(lambda: self.evict.report),
                Source.HOLDING: Reported(lambda: holds.report),
                Source.SPACE_HOLDING: Reported(lambda: space_holds.report),
                Source.TERMS: Reported(lambda: self.ledger.terms),
                Source.HOOKED: Reported(net.report),
                Source.RESCTRL_GROUPS: Reported(lambda: resctrl.report),
                Source.VENDOR_FILES: Reported(settings.vendor_files),
                Source.DEFERRED: Reported(deferred),
            }
        )
