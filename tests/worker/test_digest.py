from dataclasses import dataclass
from pathlib import Path

import numpy
import pytest
import torch

from regressgate.compare.work import can_compare, output_difference
from regressgate.model.workload import Tolerance
from regressgate.worker.digest import digest

VALUES = torch.rand(300, 300, generator=torch.Generator().manual_seed(0))


@dataclass
class Result:
    logits: object


def difference(base, head):
    return output_difference(digest(base, Path("/a")), digest(head, Path("/a")), Tolerance())


def spoiled(value):
    copy = VALUES.clone()
    copy[7, 11] = value
    return copy


@pytest.mark.parametrize(
    ("base", "head"),
    [
        (VALUES, VALUES * (1 + 1e-6)),
        (VALUES, VALUES.T.contiguous().T),
        (VALUES.to_sparse(), VALUES.to_sparse()),
        (VALUES.bfloat16(), VALUES.bfloat16()),
        ({"a": [1, "text"], "b": Result(VALUES)}, {"b": Result(VALUES), "a": [1, "text"]}),
        (float("nan"), float("nan")),
    ],
)
def test_the_same_result_has_no_difference(base, head):
    assert difference(base, head) is None


@pytest.mark.parametrize(
    ("base", "head", "path", "aspect"),
    [
        (VALUES, VALUES * 1.01, "", "value"),
        (VALUES, VALUES[:10], "", "shape"),
        (VALUES, VALUES.double(), "", "dtype"),
        (VALUES, spoiled(float("nan")), "", "non-finite"),
        (VALUES, spoiled(1e4), "", "mean"),
        (numpy.array([1_000_000]), numpy.array([1_000_001]), "", "value"),
        (1 + 1j, 1 - 1j, "", "value"),
        ({"loss": 1.0}, {"loss": 1.0, "aux": 2.0}, "['aux']", "new"),
        (Result(1.0), Result(2.0), ".logits", "value"),
    ],
)
def test_a_different_result_is_described(base, head, path, aspect):
    found = difference(base, head)
    assert (found.path, found.aspect) == (path, aspect)


@pytest.mark.parametrize("result", [None, object()])
def test_a_result_without_values_is_not_claimed_as_compared(result):
    assert not can_compare(digest(result, Path("/a")), digest(result, Path("/a")))
