import os

import pytest
import torch

# The graphs are tiny, and a pool of compilers takes longer to start than they take to compile.
os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")


@pytest.fixture
def cuda():
    if not torch.cuda.is_available():
        if os.environ.get("SOLGEMM_REQUIRE_GPU") == "1":
            pytest.fail("needs a CUDA GPU, and SOLGEMM_REQUIRE_GPU=1 forbids a skip")
        pytest.skip("needs a CUDA GPU")
    return "cuda"


@pytest.fixture
def tuned_kernel(cuda):
    """The name of this GPU's tuned kernel, or None, by PyTorch's word and not by the library's."""
    kernels = {(9, 0): "hopper", (10, 0): "blackwell", (10, 3): "blackwell"}
    return kernels.get(torch.cuda.get_device_capability())


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("cuda") if request.param == "cuda" else "cpu"


@pytest.fixture(params=[torch.float16, torch.bfloat16], ids=["fp16", "bf16"])
def dtype(request):
    return request.param


@pytest.fixture(autouse=True)
def _fresh_state():
    torch.manual_seed(0)
    yield
    torch.compiler.reset()
