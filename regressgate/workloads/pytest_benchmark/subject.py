"""What a test hands to the `benchmark` fixture, as a subject. An iteration is one of `pedantic`'s rounds."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from regressgate.model.subject import Subject


class BenchmarkSubject(Subject):
    """Only calls `target`, as pytest-benchmark does: a generator is not drained, nor a coroutine awaited."""

    def __init__(
        self,
        target: Callable[..., object],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
        setup: Callable[[], Any] | None = None,
        teardown: Callable[..., object] | None = None,
    ) -> None:
        self._target, self._setup, self._teardown = target, setup, teardown
        self._given = self._args, self._kwargs = args, kwargs or {}
        self._round: Literal["none", "ready", "spent"] = "none"
        if setup or teardown:
            self.reset = self._next_round

    def call(self) -> object:
        self._round = "spent"
        return self._target(*self._args, **self._kwargs)

    def close(self) -> None:
        """Every `setup` gets its call and its `teardown`."""
        if self._round == "ready":
            self.call()
        if self._round == "spent" and self._teardown:
            self._teardown(*self._args, **self._kwargs)
        self._round = "none"

    def _next_round(self) -> None:
        if self._round != "ready":
            self.close()
            self._args, self._kwargs = (self._setup and self._setup()) or self._given
            self._round = "ready"
