from tests.workloads.conftest import bench, refused

__all__ = ["bench", "refused"]
