import pytest

from gpu.support import vulkan_driver


@pytest.fixture(autouse=True, scope="module")
def driver():
    """Every worker that these tests start finds it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VK_ICD_FILENAMES", str(vulkan_driver()))
        yield
