"""Inputs for an ONNX model: read from an `.npz` file, or generated from its graph."""

import zipfile
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from regressgate.model.errors import SettingError, suggest
from regressgate.workloads.onnx import OnnxParams
from regressgate.workloads.onnx.files import graphs

Feed = dict[str, Any]
Declared = Any  # ONNX Runtime's NodeArg: a name, a type such as "tensor(float)", and a shape

_NUMBERS = ("bool", "float16", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)))
_DTYPES = {f"tensor({name})": name for name in _NUMBERS} | {
    "tensor(float)": "float32",
    "tensor(double)": "float64",
    "tensor(string)": "object",
}
_KEEP_VALUES = (
    "Identity",
    "Cast",
    "Reshape",
    "Flatten",
    "Squeeze",
    "Unsqueeze",
    "Transpose",
    "Slice",
    "Expand",
)
_INDEXING = ("Gather", "Scatter", "OneHot", "EmbedLayerNormalization")
# By position among a node's inputs. For the other ops, input 1 indexes input 0. OneHot has no table.
_TABLE_OF_INDEX = {"OneHot": {0: -1}, "EmbedLayerNormalization": {0: 2, 1: 4, 8: 3}}


def make_feed(
    declared: Sequence[Declared],
    optional: Sequence[Declared],
    graph: Callable[[], Any],
    params: OnnxParams,
    root: Path,
) -> Feed:
    """A value for each input. `graph` is slow for a large model, and is read only for integer inputs."""
    feed = _load(root / params.inputs, [*declared, *optional]) if params.inputs else {}
    symbols = {size for one in declared for size in one.shape if isinstance(size, str)}
    unnamed = {
        f"{one.name}.{axis}" for one in declared for axis, size in enumerate(one.shape) if size is None
    }
    for name in params.dims:
        if name not in symbols | unnamed:
            hint = suggest(name, symbols | unnamed)
            raise SettingError(f"params.dims.{name}", f"no input of the model has this dimension. {hint}")
    sizes = {
        symbol: size
        for one in declared
        if one.name in feed
        for symbol, size in zip(one.shape, feed[one.name].shape, strict=False)
        if isinstance(symbol, str)
    } | dict(params.dims)
    wanted = [one for one in declared if one.name not in feed]
    shapes = _shapes(wanted, sizes)
    random, once = np.random.default_rng(params.seed), cache(graph)
    return feed | {one.name: _generate(one, shapes[one.name], random, once) for one in wanted}


def _load(path: Path, declared: Sequence[Declared]) -> Feed:
    try:
        with np.load(path, allow_pickle=False) as archive:
            feed = dict(archive)
    except (OSError, ValueError, TypeError, EOFError, AttributeError, zipfile.BadZipFile):
        raise SettingError(
            "params.inputs",
            f"{path.name} is not an .npz of plain arrays. Write it with numpy.savez(file, name=array).",
        ) from None
    known = {one.name: one for one in declared}
    for name, array in feed.items():
        if name not in known:
            raise SettingError("params.inputs", f"the model has no input '{name}'. {suggest(name, known)}")
        dtype, shape = _DTYPES.get(known[name].type), known[name].shape
        if array.dtype.kind == "U":
            feed[name] = array = array.astype(object)
        fits = not shape or (
            len(shape) == array.ndim
            and all(
                want == got for want, got in zip(shape, array.shape, strict=True) if isinstance(want, int)
            )
        )
        if not fits or array.dtype.name != (dtype or array.dtype.name):
            raise SettingError(
                "params.inputs",
                f"'{name}' is {array.dtype.name} {list(array.shape)}, and the model takes {dtype} {shape}.",
            )
    return feed


def _shapes(wanted: Sequence[Declared], sizes: Mapping[str, int]) -> dict[str, list[int]]:
    """A dimension without a name goes by its input and axis, as in `pixels.0`."""
    names = {
        one.name: [f"{one.name}.{axis}" if size is None else size for axis, size in enumerate(one.shape)]
        for one in wanted
    }
    missing = {
        size: 1 for shape in names.values() for size in shape if isinstance(size, str) and size not in sizes
    }
    if missing:
        example = ", ".join(f"{name}: {size}" for name, size in {**sizes, **missing}.items())
        raise SettingError(
            "params.dims", f"the model needs a size for {', '.join(missing)}. Write `dims: {{{example}}}`."
        )
    return {name: [sizes[s] if isinstance(s, str) else s for s in shape] for name, shape in names.items()}


def _generate(one: Declared, shape: list[int], random: np.random.Generator, graph: Callable[[], Any]) -> Any:
    if one.type not in _DTYPES:
        raise SettingError(
            "params.inputs",
            f"input '{one.name}' is a {one.type}, and only tensors of numpy's types can be fed.",
        )
    dtype = np.dtype(_DTYPES[one.type])
    if dtype.kind == "O":
        return np.full(shape, "text", dtype)
    if dtype.kind == "f" and "mask" not in one.name.lower():
        return np.asarray(random.random(shape), dtype)
    if dtype.kind in "iu":
        limit = _index_limit(one.name, graph())
        if limit is not None:
            return np.asarray(random.integers(0, min(limit, np.iinfo(dtype).max + 1), shape), dtype)
        if dtype.itemsize == 1 and "mask" not in one.name.lower():  # pixels, or quantised values
            return np.asarray(random.integers(0, np.iinfo(dtype).max + 1, shape), dtype)
    return np.ones(shape, dtype)  # a mask that hides nothing, a flag that is on, a count of one


def _index_limit(name: str, top: Any) -> int | None:
    """The rows of the smallest table that an input indexes: 1 if that is unknown, None if it is no index."""
    if top is None:
        return None if "mask" in name.lower() else 1
    nodes = [node for graph in graphs(top) for node in graph.node]
    tables = {tensor.name: list(tensor.dims) for graph in graphs(top) for tensor in graph.initializer}
    carriers, limits = {name}, []
    for node in nodes:  # in topological order
        first = node.input[0] if node.input else None
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            tables[node.output[0]] = list(node.attribute[0].t.dims)
        elif node.op_type in ("DequantizeLinear", "Cast", "Identity") and first in tables:
            tables[node.output[0]] = tables[first]
        elif node.op_type in _KEEP_VALUES and first in carriers:
            carriers.add(node.output[0])
        elif node.op_type.startswith(_INDEXING):
            limits += _limits(node, carriers, tables)
    return min(limits, default=None)


def _limits(node: Any, carriers: set[str], tables: Mapping[str, list[int]]) -> list[int]:
    """How many rows each index of this node may reach, for those that come from `carriers`."""
    axis = next((attribute.i for attribute in node.attribute if attribute.name == "axis"), 0)
    inputs = dict(enumerate(node.input))
    limits = []
    for index, table in _TABLE_OF_INDEX.get(node.op_type, {1: 0}).items():
        if inputs.get(index) in carriers:
            dims = tables.get(inputs.get(table, ""), [])
            rows = min(dims, default=1) if node.op_type.endswith("ND") else dims[axis] if dims else 1
            limits.append(max(rows, 1))
    return limits
