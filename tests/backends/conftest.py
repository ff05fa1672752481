import pytest

from localchat.backends.kernels.build import INSTRUCTION_SETS, is_x86
from localchat.backends.kernels.library import Kernels


@pytest.fixture(params=INSTRUCTION_SETS)
def kernels(request):
    """Each build that this CPU runs. On x86, a build that is missing is a failure."""
    if not is_x86() or not (found := Kernels(request.param)).supported():
        pytest.skip(f"this CPU has no {request.param}")
    found.set_threads(2)
    return found
