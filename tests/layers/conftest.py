from targets.adb.conftest import adbd, device, lab, shared_builds  # noqa: F401
