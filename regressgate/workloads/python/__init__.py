"""`kind: python`: whatever the user's own factory sets up."""

from regressgate.model.device import device_named
from regressgate.model.subject import Site, Subject
from regressgate.workloads import Kind


def _open(site: Site) -> Subject:
    from regressgate.workloads.python.factory import call_factory
    from regressgate.workloads.python.function import open_function

    workload = site.workload
    device_named(workload.device).open()
    return open_function(call_factory(workload, workload.params), workload)


KIND = Kind(
    open=_open,
    profilers=("torch", "nsys", "cprofile", "none"),
    takes=("factory", "backend", "device"),
    needs=("factory",),
)
