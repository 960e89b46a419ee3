"""Faults are retried within a bound, and never lead to a second comment."""

import time
from contextlib import closing
from dataclasses import replace
from email.utils import formatdate

import httpx
import msgspec
import pytest

from regressgate.github.client import ATTEMPTS, PATIENCE_S, TIMEOUT_S, ApiError, Client
from regressgate.github.comment import Draft, post_comment
from regressgate.github.event import Event, Run
from regressgate.github.propose import open_pull
from regressgate.report.terminal import headline
from tests.github.fake_github import Fault, pull_request_event
from tests.report.examples import HEAD, passing, regressed, report_of

EVENT = msgspec.convert(pull_request_event(HEAD), Event)
DRAFT = Draft("regressgate", Run(HEAD), report_of(passing()))


@pytest.fixture
def waits():
    return []


@pytest.fixture
def client(github, waits):
    github.add_pull(HEAD)
    with closing(Client(github.variables, sleep=waits.append)) as client:
        yield client


@pytest.mark.parametrize(
    ("fault", "wait"),
    [
        (Fault("GET", 429, {"Retry-After": "7"}), 7),
        (Fault("POST", 403, {"Retry-After": "30"}), 30),
        (Fault("POST", 403, message="You have exceeded a secondary rate limit."), 60),
        (Fault("GET", 502), 1),
        (Fault("POST", 500), 1),
    ],
)
def test_a_fault_is_waited_out_as_the_server_asks(github, client, waits, fault, wait):
    github.faults.append(fault)
    post_comment(DRAFT, EVENT, client)
    assert waits == [wait]
    assert len(github.bodies()) == 1


def test_an_edit_is_tried_again(github, client, waits, assert_golden):
    post_comment(replace(DRAFT, running=True), EVENT, client)
    github.faults.append(Fault("PATCH", 502))
    assert_golden("edited", post_comment(DRAFT, EVENT, client))
    assert waits == [1]
    assert headline(report_of(passing())) in github.bodies()[0]


def test_a_limit_that_ends_at_a_stated_time_is_waited_out(github, client, waits, monkeypatch):
    now = 1_800_000_000
    monkeypatch.setattr(time, "time", lambda: now)
    github.faults.append(Fault("GET", 403, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": now + 20}))
    github.faults.append(Fault("GET", 503, {"Retry-After": formatdate(now + 40, usegmt=True)}))
    post_comment(DRAFT, EVENT, client)
    assert waits == [21, 40]


def test_a_post_that_worked_though_it_answered_with_an_error_is_not_repeated(github, client):
    github.faults.append(Fault("POST", 502, takes_effect="at once"))
    post_comment(DRAFT, EVENT, client)
    assert (github.count("POST"), len(github.bodies())) == (1, 1)


def test_a_post_that_worked_though_it_timed_out_is_not_repeated(github, client, waits, monkeypatch):
    """The time-out is raised once the server has done the work. A real one would race with it."""
    send = httpx.HTTPTransport.handle_request

    def lose_the_answer(transport, request):
        assert set(request.extensions["timeout"].values()) == {TIMEOUT_S}
        response = send(transport, request)
        if request.method == "POST":
            response.close()
            raise httpx.ReadTimeout("timed out")
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", lose_the_answer)
    post_comment(DRAFT, EVENT, client)
    assert (waits, github.count("POST"), len(github.bodies())) == ([1], 1, 1)


@pytest.mark.parametrize("method", ["GET", "POST", "PATCH"])
def test_a_verdict_for_a_commit_pushed_during_a_wait_is_not_overwritten(
    github, client, method, assert_golden
):
    def push_and_judge(seconds):
        github.add_pull("b" * 40)
        post_comment(Draft("regressgate", Run("b" * 40, 2), report_of(regressed())), EVENT, client)

    if method == "PATCH":
        post_comment(replace(DRAFT, running=True), EVENT, client)
    github.faults.append(Fault(method, 429))
    with closing(Client(github.variables, sleep=push_and_judge)) as waiting:
        assert_golden("overtaken", post_comment(DRAFT, EVENT, waiting))
    [body] = github.bodies()
    assert headline(report_of(regressed())) in body


def test_a_post_that_lands_after_the_retry_has_looked_leaves_one_comment(github, client):
    github.faults.append(Fault("POST", 504, takes_effect="late"))
    post_comment(DRAFT, EVENT, client)
    assert (github.count("DELETE"), len(github.bodies())) == (1, 1)


def test_a_pull_request_is_not_opened_twice(github, client):
    github.faults.append(Fault("POST", 502, takes_effect="at once"))
    pull = open_pull(client, branch="baselines", base="main", title="Baselines", body="")
    assert [7, pull.number] == list(github.pulls)


@pytest.mark.parametrize("method", ["GET", "POST"])
def test_it_gives_up_on_a_server_that_stays_down(github, client, waits, method, assert_golden):
    github.faults += [Fault(method, 503) for _ in range(20)]
    with pytest.raises(ApiError) as failure:
        post_comment(DRAFT, EVENT, client)
    assert failure.value.status is None
    assert_golden(f"server-down-{method.lower()}", failure.value)
    assert github.count(method) == ATTEMPTS
    assert waits == [1, 2, 4, 8]


@pytest.mark.parametrize("seconds", [100, 3600])
def test_it_gives_up_on_a_rate_limit_that_outlasts_its_patience(
    github, client, waits, seconds, assert_golden
):
    github.faults += [Fault("POST", 403, {"Retry-After": seconds}) for _ in range(20)]
    with pytest.raises(ApiError) as failure:
        post_comment(DRAFT, EVENT, client)
    assert sum(waits) <= PATIENCE_S
    assert failure.value.status is None  # not 403, which would be taken for a missing permission
    assert_golden(f"rate-limit-{seconds}", failure.value)


def test_a_refusal_is_not_tried_again_and_keeps_its_status(github, client, waits):
    github.can_write = False
    with pytest.raises(ApiError) as failure:
        post_comment(DRAFT, EVENT, client)
    assert (failure.value.status, waits) == (403, [])
