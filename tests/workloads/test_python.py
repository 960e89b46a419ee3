import asyncio
import subprocess
import sys

import pytest
import torch

from regressgate.model.errors import DeviceAbsentError


def test_the_factory_sets_up_with_the_params_and_its_callable_is_what_runs(bench):
    subject = bench.open("python", {"size": 3}, factory=lambda size: lambda: size * 2)
    assert (subject.call(), subject.reset) == (6, None)


def test_a_reset_attribute_is_offered_and_not_run_by_the_call(bench):
    data = [3, 1, 2]

    def step():
        return data.pop()

    step.reset = lambda: data.append(9)
    subject = bench.open("python", factory=lambda: step)
    assert subject.call() == 2
    subject.reset()
    assert subject.call() == 9


def test_coroutines_are_awaited_on_the_loop_of_their_set_up(bench):
    async def factory():
        loop = asyncio.get_running_loop()

        async def step():
            await asyncio.sleep(0)
            return asyncio.get_running_loop() is loop

        return lambda: step()

    subject = bench.open("python", factory=factory)
    assert [subject.call(), subject.call()] == [True, True]


def test_generators_are_drained(bench):
    def tokens():
        yield from (1, 2)

    async def later_tokens():
        yield 3

    assert bench.open("python", factory=lambda: tokens).call() == [1, 2]
    assert bench.open("python", factory=lambda: later_tokens).call() == [3]


def test_a_factory_that_returns_a_result_is_told_to_return_the_function(bench, refused):
    with refused("factory", foreign=r"users_code_\d+"):
        bench.open("python", factory=lambda: 5)


@pytest.mark.parametrize(("params", "key"), [({"lenght": 1}, "params.lenght"), ({}, "params")])
def test_params_that_do_not_fit_the_factory_are_named(bench, refused, params, key):
    with refused(key, foreign=r"users_code_\d+|(?<=\): ).*(?='length')"):
        bench.open("python", params, factory=lambda length: print)


def test_child_processes_are_reported_as_unprofiled(bench, wording):
    subject = bench.open("python", factory=lambda: lambda: subprocess.run([sys.executable, "-Sc", ""]))
    subject.call()
    wording(*subject.notes())


@pytest.mark.parametrize("inputs", [torch.ones(2), (torch.ones(2),), {"input": torch.ones(2)}])
def test_a_module_runs_on_its_inputs_and_needs_gradients_only_in_training_mode(bench, inputs):
    module = torch.nn.Linear(2, 2)
    trained = bench.open("python", factory=lambda: (module, inputs)).call()
    inferred = bench.open("python", factory=lambda: (module.eval(), inputs)).call()
    assert torch.equal(trained, inferred)
    assert (trained.requires_grad, inferred.requires_grad) == (True, False)


def test_a_backend_function_is_called_with_the_module_and_its_inputs(bench):
    pair = (torch.add, (torch.ones(1), torch.ones(1)))
    subject = bench.open("python", factory=lambda: pair, backend=lambda module, a, b: module(a, b) * 10)
    assert subject.call().item() == 20


def test_a_backend_that_returns_a_function_compiles_once(bench):
    compiled = []

    def backend(module, x):
        compiled.append(module)
        return lambda x: module(x) * 10

    subject = bench.open("python", factory=lambda: (abs, (-2,)), backend=backend)
    assert [subject.call(), subject.call(), len(compiled)] == [20, 20, 1]


def test_a_backend_function_needs_a_pair(bench, refused):
    with refused("backend", foreign=r"users_code_\d+"):
        bench.open("python", factory=lambda: print, backend=lambda module: None)


def test_an_absent_device_is_a_skip_before_the_factory_runs(bench, wording):
    with pytest.raises(DeviceAbsentError) as caught:
        bench.open("python", factory=lambda: 1 / 0, device="cuda:99")
    wording(caught.value, foreign=r"(?<=torch )\S+ sees \d+")


@pytest.mark.parametrize("device", ["gpu", "meta"])
def test_a_name_that_is_no_device_is_an_error_and_not_a_skip(bench, refused, device):
    with refused("device"):
        bench.open("python", factory=lambda: print, device=device)
