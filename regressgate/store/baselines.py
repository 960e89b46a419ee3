"""The baselines folder, and a baseline's layout: a record for each machine, with a column for each op.

Files in the folder that are not ours are never read whole, changed or removed.
"""

import contextlib
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import msgspec
from filelock import FileLock

from regressgate.model.baseline import Baseline, Code, Record
from regressgate.model.errors import RegressgateError
from regressgate.model.profile import Domain, Op, Profile
from regressgate.model.sample import Evidence, Machine, Sample
from regressgate.model.work import Output, Work
from regressgate.store.files import file_stem, read_json, remove_drafts, write_json, writing

BASELINE_FORMAT = 1
MARK = "regressgate baseline"

_Time = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]

_FIX = "Restore it from git, or move it away and run `regressgate update-baseline`."
_MARK = re.compile(rf'"type"\s*:\s*"{MARK}"')


class _Processes(msgspec.Struct):
    parent: Annotated[list[int], msgspec.Meta(min_length=1)]
    total_ns: list[Annotated[int, msgspec.Meta(gt=0, le=2**63 - 1)]]
    probe_ns: list[_Time | None]
    peak_bytes: list[_Time | None]
    unit: str
    ops: dict[Domain, dict[str, list[_Time]]]

    def __post_init__(self) -> None:
        op_columns = (column for table in self.ops.values() for column in table.values())
        columns: list[Sequence[object]] = [self.total_ns, self.probe_ns, self.peak_bytes, *op_columns]
        if any(len(column) != len(self.parent) for column in columns):
            raise ValueError("its lists of samples differ in length")


class _StoredRecord(msgspec.Struct):
    machine: Machine
    generation: int
    definition: dict[str, Any]
    code: Code
    libraries: dict[str, str]
    start_method: str
    loops: Annotated[int, msgspec.Meta(ge=1)]
    warmup: Annotated[int, msgspec.Meta(ge=0)]
    work: Work | None
    output: Output | None
    figures: tuple[tuple[str, str, float], ...]
    processes: _Processes


class BaselineFile(msgspec.Struct):
    format: int
    type: str
    id: str
    reference: Machine
    records: list[_StoredRecord]

    def __post_init__(self) -> None:
        if [record.machine for record in self.records].count(self.reference) != 1:
            raise ValueError("it must hold one record of its reference machine")


def to_file(baseline: Baseline) -> BaselineFile:
    records = sorted(map(_to_record, baseline.records), key=lambda record: str(record.machine))
    return BaselineFile(BASELINE_FORMAT, MARK, baseline.id, baseline.reference.machine, records)


def from_file(file: BaselineFile) -> Baseline:
    reference, *others = sorted(map(_from_record, file.records), key=lambda r: r.machine != file.reference)
    return Baseline(file.id, reference, tuple(others))


def _to_record(record: Record) -> _StoredRecord:
    evidence = record.evidence
    samples = evidence.samples
    ops: dict[Domain, dict[str, list[int]]] = {}
    for domain, name in sorted({op for sample in samples for op in sample.ops}):
        ops.setdefault(domain, {})[name] = [round(median(s.ops.get((domain, name), [0]))) for s in samples]
    processes = _Processes(
        parent=[sample.parent for sample in samples],
        total_ns=[max(round(median(sample.totals)), 1) for sample in samples],
        probe_ns=[round(sample.probe_ns) if sample.probe_ns else None for sample in samples],
        peak_bytes=[sample.peak_bytes for sample in samples],
        unit=evidence.unit,
        ops=ops,
    )
    return _StoredRecord(
        machine=record.machine,
        generation=record.generation,
        definition=dict(record.definition),
        code=record.code,
        libraries=dict(record.libraries),
        start_method=record.start_method,
        loops=record.loops,
        warmup=record.warmup,
        work=evidence.work,
        output=evidence.output,
        figures=evidence.figures,
        processes=processes,
    )


def _from_record(record: _StoredRecord) -> Record:
    columns = record.processes
    ops = {(domain, name): times for domain, table in columns.ops.items() for name, times in table.items()}
    samples = tuple(
        Sample(
            totals=(columns.total_ns[at],),
            ops={op: (times[at],) for op, times in ops.items()},
            probe_ns=columns.probe_ns[at],
            peak_bytes=columns.peak_bytes[at],
            parent=parent,
        )
        for at, parent in enumerate(columns.parent)
    )
    return Record(
        machine=record.machine,
        definition=record.definition,
        code=record.code,
        libraries=record.libraries,
        start_method=record.start_method,
        loops=record.loops,
        warmup=record.warmup,
        evidence=Evidence(samples, record.work, record.output, columns.unit, record.figures),
        generation=record.generation,
    )


def baseline_path(folder: Path, workload_id: str) -> Path:
    return folder / f"{file_stem(workload_id)}.json"


def load_baseline(folder: Path, workload_id: str) -> Baseline | None:
    path = baseline_path(folder, workload_id)
    if not path.exists():
        return None
    baseline = read_baseline(path)
    if baseline.id != workload_id:
        raise RegressgateError(f"{path}: it is the baseline of '{baseline.id}', not '{workload_id}'. {_FIX}")
    return baseline


def read_baseline(path: Path) -> Baseline:
    return from_file(read_json(path, BaselineFile, BASELINE_FORMAT, _FIX))


def save_baseline(folder: Path, baseline: Baseline) -> None:
    write_json(baseline_path(folder, baseline.id), to_file(baseline))


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold this from reading a baseline to saving it. It clears away what a killed update left."""
    path = folder / ".regressgate.lock"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(path, mode=0o666)  # another account may be the next to update
        lock.acquire()
    try:
        remove_drafts(folder)
        yield
    finally:
        with contextlib.suppress(OSError):  # before the release, so that a waiter notices and opens it anew
            path.unlink()
        lock.release()


def is_baseline(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            opening = file.read(1024)
    except OSError:
        return False
    return bool(_MARK.search(opening.decode(json.detect_encoding(opening), errors="ignore")))


def baseline_files(folder: Path) -> list[Path]:
    return [path for path in sorted(folder.glob("*.json")) if is_baseline(path)]


def baseline_profiles(path: Path) -> list[Profile]:
    """The reference machine's processes, one iteration each. A baseline keeps self times only."""
    record = read_baseline(path).reference
    evidence = record.evidence
    calls = {op.id: op.calls or 0 for op in evidence.work.ops} if evidence.work else {}
    return [
        Profile(
            source="baseline",
            ops=tuple(
                Op(op[1], op[0], calls.get(op, 0), times[0], times[0]) for op, times in sample.ops.items()
            ),
            unit=evidence.unit,
            total=sample.totals[0] if evidence.unit == "ns" else None,
            device=record.machine.accelerator,
            notes=(f"Measured on {record.machine}. A baseline keeps self times only.",),
            figures=evidence.figures,
            iterations=1,
        )
        for sample in evidence.samples
    ]
