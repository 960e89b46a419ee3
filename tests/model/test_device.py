"""Waiting for an accelerator. tests/workloads/test_python.py has the absent device and the unknown name."""

from types import SimpleNamespace

import pytest
import torch

from regressgate.model.device import device_named
from regressgate.model.subject import Subject


class Logged(Subject):
    def __init__(self, log):
        self.log = log

    def call(self):
        self.log.append("call")
        return "result"


@pytest.fixture
def log():
    return []


@pytest.fixture
def module(log, monkeypatch):
    """In place of `torch.cuda`, with only what every device's module has."""
    module = SimpleNamespace(synchronize=lambda: log.append("wait"))
    monkeypatch.setattr(torch, "get_device_module", lambda device: module)
    return module


@pytest.mark.parametrize("name", ["cpu", "cpu:0"])
def test_the_cpu_is_not_waited_for(module, log, name):
    subject = Logged(log)
    assert (device_named(name).attach(subject), log) == (subject, [])


def test_an_accelerator_is_waited_for_after_the_setup_and_after_each_call(module, log):
    subject = device_named("cuda").attach(Logged(log))
    assert [subject.call(), subject.call()] == ["result", "result"]
    assert log == ["wait", "call", "wait", "call", "wait"]
    assert (subject.reset, subject.external) == (None, True)


def test_what_a_reset_queues_is_done_before_the_next_call(module, log):
    inner = Logged(log)
    inner.reset = lambda: log.append("reset")
    subject = device_named("cuda").attach(inner)
    subject.reset()
    subject.call()
    assert log == ["wait", "reset", "wait", "call", "wait"]


def test_the_model_and_the_peak_are_the_devices_own(module, log):
    module.get_device_name, module.max_memory_allocated = lambda: "H100", lambda: 4096
    subject = device_named("cuda:1").attach(Logged(log))
    assert (subject.accelerator, subject.peak_bytes()) == ("H100", 4096)


def test_a_device_that_tells_neither_goes_by_its_kind(module, log):
    subject = device_named("mps").attach(Logged(log))
    assert (subject.accelerator, subject.peak_bytes()) == ("mps", None)
