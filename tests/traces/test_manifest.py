"""Public recordings against values from a script that shares no code with the readers.

Every key of the manifest must be answered. Most come from what `show` prints. Those that no output holds,
such as the number of launch calls, come from the reader's timeline or from the file.
"""

import csv
import gzip
import json
import re
from collections import Counter

import numpy as np
import pytest

from regressgate.model.kernel import GRAPH, UNATTRIBUTED
from regressgate.traces import read_kernels
from regressgate.traces.formats import nvprof, onnxruntime
from regressgate.traces.formats import torch as chrome
from regressgate.traces.formats.cprofile import unmarshal
from regressgate.traces.formats.nsys import database as nsys
from regressgate.traces.formats.nsys import stats as nsys_stats
from regressgate.traces.source import opened
from regressgate.traces.timeline.attribution import Launches, Nesting
from regressgate.traces.timeline.events import Role
from regressgate.traces.timeline.kernel_names import demangle
from tests.traces.samples import PUBLIC, cli, needs_public, read

MANIFEST = json.loads((PUBLIC / "manifest.json").read_bytes()) if PUBLIC.is_dir() else []
LOADERS = {
    "torch": lambda source: chrome._ChromeReader(False).read(source),
    "nsys-sqlite": lambda source: nsys._load(source, False),
    "nvprof": lambda source: nvprof._load(source, False),
}


def shown(path, *options):
    outcome = cli("show", path, "--format", "json", *options)
    assert outcome.status == 0, outcome.text
    return outcome.report["ops"]


def total(ops, key="self"):
    return sum(op[key] for op in ops)


def top(ops, key="self"):
    ordered = sorted((op for op in ops if op["name"] != UNATTRIBUTED), key=lambda op: (-op[key], op["name"]))
    return [{"name": op["name"], "count": op["count"], "total_ns": op[key]} for op in ordered[:3]]


def of(domain, ops):
    return [op for op in ops if op["domain"] == domain]


def sums(prefix, ops):
    return {f"{prefix}_count": total(ops, "count"), f"{prefix}_ns": total(ops)}


def directions(path):
    ops = shown(path, "--by", "direction")
    forward, backward = ([op for op in ops if op["name"] == name] for name in ("forward", "backward"))
    return sums("fprop", forward) | sums("bprop", backward)


def gpu_values(path, form):
    with opened(path) as source:
        timeline = LOADERS[form](source)
    ops = [] if path.name == "no-cuda-data.sqlite" else shown(path)
    kernels = [op for op in of("kernel", ops) if op["name"] != GRAPH]
    values = sums("kernel", kernels) | sums("graph", [op for op in ops if op["name"] == GRAPH])
    for kind in ("Memcpy", "Memset"):
        values[f"{kind.lower()}_count"] = total([op for op in ops if op["name"].startswith(kind)], "count")
    spans, chosen = timeline.spans, timeline.spans.having(Role.OP)
    parents = Nesting(spans, chosen).parent
    values |= {
        "op_count": total(of("cpu", ops), "count"),
        "op_self_ns": total(of("cpu", ops)),
        "op_overlaps": np.count_nonzero((parents >= 0) & (spans.end > spans.end[parents])),
        "range_count": total(of("range", ops), "count"),
        "steps": total([op for op in ops if op["name"].startswith("ProfilerStep")], "count"),
        "launch_call_count": np.count_nonzero(timeline.calls.having(Role.LAUNCH, Role.GRAPH_LAUNCH)),
        "top_ops": top(of("cpu", ops)),
        "top_ranges": top(of("range", ops), "total"),
    }
    values["top"] = top(kernels) or values["top_ops"] or values["top_ranges"]
    return values | (joined_values(path, form, timeline) if kernels else {})


def joined_values(path, form, timeline):
    events, calls = timeline.device_events, Launches(timeline).call
    kernels, ns = events.having(Role.KERNEL), events.end - events.start
    owners = shown(path, "--by", "op")
    assert total(owners) == ns[~events.having(Role.COPY)].sum()
    unowned = sums("no_owner", [op for op in owners if op["name"] == UNATTRIBUTED])
    orphans, graphs = kernels & (calls < 0), events.having(Role.GRAPH)  # no graph here has an owner
    values = {
        "top_kernel_owners": top(owners),
        "no_launch_count": orphans.sum(),
        "no_launch_ns": ns[orphans].sum(),
        "no_owner_count": unowned["no_owner_count"] - (orphans | graphs).sum(),
        "no_owner_ns": unowned["no_owner_ns"] - ns[orphans | graphs].sum(),
        "graph_kernel_count": timeline.calls.having(Role.GRAPH_LAUNCH)[calls[kernels & ~orphans]].sum(),
    }
    if form == "nsys-sqlite":
        values["process_count"] = len({kernel.process for kernel in read_kernels(path).kernels} - {None})
    if form == "nvprof":
        values |= directions(path) | {"top_pyprof_calls": top(shown(path, "--by", "call"))}
    if form == "torch" and b"cuda_driver" not in gzip.decompress(path.read_bytes()):
        values["driver_launched_count"] = 0
    elif form == "torch":
        with pytest.MonkeyPatch.context() as patch, opened(path) as source:
            patch.setattr(chrome, "_CALLS", {"cuda_driver"})
            values["driver_launched_count"] = (kernels & (Launches(LOADERS[form](source)).call >= 0)).sum()
    return values


def stats_values(path, _):
    ops, text = shown(path), path.read_text()
    tables = list(nsys_stats.tables(text.splitlines()))
    titles = re.findall(r"\*\* .* \((\w+)\):", text)
    notes = read(path).notes
    return sums("kernel", of("kernel", ops)) | {
        "row_count": len(ops),
        "range_count": total(of("range", ops), "count"),
        "top": top(of("kernel", ops)) or [row | {"name": f":{row['name']}"} for row in top(ops)],
        "reports": titles if len(titles) == len(tables) else None,
        "skipped_reports": next((n for n in range(99) if nsys_stats.SKIPPED_NOTE.format(n) in notes), None),
    }


def pyprof_values(path, _):
    return sums("kernel", shown(path)) | {"top": top(shown(path))} | directions(path)


def ort_values(path, _):
    ops, runs = shown(path), [run.total for run in onnxruntime.run_profiles(path)]
    categories = Counter(event["cat"] for event in json.loads(path.read_bytes()))
    return {
        "op_count": total(ops, "count"),
        "op_self_ns": total(ops),
        "runs": len(runs),
        "run_ns": runs,
        "fence_count": categories["Node"] - total(ops, "count"),
        "top": [row | {"name": f"{row['name']}_kernel_time"} for row in top(shown(path, "--by", "node"))],
        "top_ops": top(ops),
    }


def benchmark_values(path, _):
    ops, saved = shown(path), json.loads(path.read_bytes())["benchmarks"]
    medians = {op["name"]: op["median"] for op in ops}
    return {
        "benchmark_count": len(ops),
        "has_samples": all("data" in each["stats"] for each in saved),
        "top": top(ops),
        "median_ns": {each["fullname"]: medians[each["fullname"]] for each in saved[:10]},
    }


def cprofile_values(path, _):
    ops = shown(path)
    return {
        "function_count": len(ops),
        "call_count": total(ops, "count"),
        "primitive_call_count": sum(row[0] for row in unmarshal(path.read_bytes()).values()),
        "self_ns": total(ops),
        "top": top(ops),
    }


ANSWERS = dict.fromkeys(LOADERS, gpu_values) | {
    "nsys-stats": stats_values,
    "pyprof-csv": pyprof_values,
    "ort": ort_values,
    "pytest-benchmark": benchmark_values,
    "cprofile": cprofile_values,
}


@needs_public
@pytest.mark.parametrize("entry", MANIFEST, ids=lambda entry: entry["file"])
def test_every_expected_value(entry):
    wanted = dict(entry["expected"])
    if entry["format"] == "nvprof":  # the manifest keeps the mangled names
        wanted["top"] = [row | {"name": demangle(row["name"])} for row in wanted["top"]]
    values = ANSWERS[entry["format"]](PUBLIC / entry["file"], entry["format"])
    assert {key: values[key] for key in wanted} == wanted


@needs_public
def test_an_export_agrees_with_the_reports_of_nsys_itself():
    export = read(PUBLIC / "nsys-sqlite/transformer-nvtx.sqlite")
    for report, domain in (("cuda_gpu_kern_sum", "kernel"), ("nvtx_sum", "range")):
        theirs = read(PUBLIC / f"nsys-stats/transformer_{report}.csv")
        ours = {op.name: (op.count, op.total_time) for op in export.ops if op.domain == domain}
        assert ours == {op.name: (op.count, op.total_time) for op in theirs.ops}


@needs_public
def test_each_kernel_agrees_with_the_report_of_pyprof():
    with (PUBLIC / "nvprof/lm-1layer.pyprof.csv").open() as file:
        theirs = list(csv.DictReader(file))
    ours = list(read_kernels(PUBLIC / "nvprof/lm-1layer.sql").kernels)
    for kernel, row in zip(ours, theirs, strict=True):
        sizes = [",".join(map(str, size)) for size in (kernel.grid, kernel.block)]
        assert (kernel.short_name, kernel.duration_ns) == (row["Kernel"], int(row["Sil(ns)"]))
        assert (*sizes, kernel.stream) == (row["Grid"], row["Block"], int(row["Stream"]))
        assert kernel.direction == {"fprop": "forward", "bprop": "backward"}[row["Direction"]]
        if kernel.call and row["Op"] != "bias":  # PyProf's own word for the second kernel of `linear`
            assert kernel.call == f"{row['Module']}.{row['Op']}"
