"""The workload's `device`: whether it is there, and waiting for it."""

import torch

from regressgate.model.errors import DeviceAbsentError, SettingError
from regressgate.model.subject import Subject


def require_device(name: str) -> torch.device:
    try:
        device = torch.device(name)
    except RuntimeError:
        raise SettingError(
            "device", f"torch has no device '{name}'. Write cpu, cuda, cuda:1 or mps."
        ) from None
    if device.type == "cpu":
        return device
    module = getattr(torch, device.type, None)
    if not hasattr(module, "synchronize"):
        raise SettingError("device", f"'{name}' is not a device that this torch can run on and wait for.")
    count = torch.get_device_module(device).device_count()
    if (device.index or 0) >= count:
        raise DeviceAbsentError(
            f"Device {name} is absent: torch {torch.__version__} sees {count} of its kind."
        )
    if device.index is not None:
        torch.accelerator.set_device_index(device.index)
    return device


def on_device(subject: Subject, name: str) -> Subject:
    device = torch.device(name)
    return subject if device.type == "cpu" else _Synchronised(subject, device)


class _Synchronised(Subject):
    """A call only queues work on a device. The iteration ends when the device has done it."""

    def __init__(self, inner: Subject, device: torch.device) -> None:
        self._inner = inner
        self._module = torch.get_device_module(device)
        self.external = True  # the host's CPU time says nothing of the device's
        self.accelerator = getattr(self._module, "get_device_name", lambda: device.type)()
        if (reset := inner.reset) is not None:
            self.reset = lambda: (reset(), self._module.synchronize())
        self._module.synchronize()

    def call(self) -> object:
        result = self._inner.call()
        self._module.synchronize()
        return result

    def peak_bytes(self) -> int | None:
        peak = getattr(self._module, "max_memory_allocated", None)
        return int(peak()) if peak else None

    def notes(self) -> tuple[str, ...]:
        return self._inner.notes()
