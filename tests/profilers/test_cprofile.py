import pstats
import runpy

from regressgate.model.subject import Detail
from regressgate.traces.formats.cprofile import stable_names

CODE = """
def leaf():
    return sorted([2, 1])

def step():
    return leaf(), leaf()
"""


def recorder_of(bench, code):
    step = runpy.run_path(str(bench.write("pkg/work.py", code)))["step"]
    return bench.record("python", factory=lambda: step, profiler="cprofile")


def test_functions_are_ops_that_keep_their_names_when_their_lines_move(bench, no_collections):
    expected = {"pkg/work.py(step)": 3, "pkg/work.py(leaf)": 6, "<built-in method builtins.sorted>": 6}
    for code in (CODE, "\n\n\n" + CODE):
        recorder = recorder_of(bench, code)
        recorder.profile(lambda run: run())
        profile = recorder.profile(lambda run: [run() for _ in range(3)])
        assert {op.name: op.count for op in profile.ops} == expected


def test_inspecting_saves_a_file_that_pstats_opens(bench):
    recorder_of(bench, CODE).inspect(Detail(bench.root))
    functions = pstats.Stats(str(bench.root / "trace.prof")).get_stats_profile().func_profiles
    assert functions["leaf"].ncalls == "2"


def test_the_built_in_kinds_functions_have_the_names_that_baselines_hold():
    files = [
        "/lib/site-packages/regressgate/workloads/mps/simulator.py",
        "/src/regressgate/workloads/sparse/kernels.py",
    ]
    names = stable_names((file, 1, "f") for file in files)
    assert set(names.values()) == {"regressgate/workloads/mps_simulator.py(f)", "sparse_kernels.py(f)"}
