"""`profiler: queries`: each query is an op."""

from collections import defaultdict
from collections.abc import Callable
from time import perf_counter_ns

from regressgate.model.errors import SettingError
from regressgate.model.profile import Op, Profile
from regressgate.model.subject import Detail, Recorder, Repeat, Site, Subject
from regressgate.profilers import Profiler
from regressgate_sql.format import write_times
from regressgate_sql.kind import Queries


class QueryRecorder(Recorder):
    def __init__(self, subject: Subject, site: Site) -> None:
        if not isinstance(subject, Queries):
            raise SettingError("profiler", "queries profiles only `kind: sql`.")
        self._subject = subject

    def profile(self, repeat: Repeat) -> Profile:
        times_ns: dict[str, list[int]] = defaultdict(list)

        def iteration() -> None:
            for name in self._subject.queries:
                start_ns = perf_counter_ns()
                self._subject.run_query(name)
                times_ns[name].append(perf_counter_ns() - start_ns)

        repeat(iteration)
        ops = (Op(name, "cpu", len(ns), sum(ns), sum(ns)) for name, ns in times_ns.items())
        return Profile("queries", tuple(ops))

    def inspect(self, detail: Detail) -> Profile:
        def once(iteration: Callable[[], object]) -> None:
            iteration()

        profile = self.profile(once)
        write_times(profile, detail.folder / "queries.tsv")
        return profile


PROFILER = Profiler(open=QueryRecorder)
