"""These tests need real vLLM: `make test-vllm` runs them, once for each release."""

import gc
import os
import tempfile
from pathlib import Path

import pytest

_cache = tempfile.TemporaryDirectory(prefix="solgemm-vllm-")

# Before vLLM is imported. Its workers inherit all this.
os.environ.pop("SOLGEMM_VLLM", None)
os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    DO_NOT_TRACK="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_CACHE_ROOT=_cache.name,
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_ALLOW_INSECURE_SERIALIZATION="1",  # so that a test can send its workers a function
    PYTHONPATH=os.pathsep.join(
        filter(None, (str(Path(__file__).parent), os.environ.get("PYTHONPATH")))
    ),
)

# Starting an engine collects all garbage ten times, which would take most of the time here.
gc.disable()
gc.collect = lambda generation=2: 0

pytest.register_assert_rewrite("updates")


def pytest_unconfigure():
    _cache.cleanup()


@pytest.fixture(params=["dense", "packed"])
def mode(request):
    return request.param


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    import checkpoints

    return checkpoints.write(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def qwen_with_experts(tmp_path_factory):
    import checkpoints

    return checkpoints.write(tmp_path_factory.mktemp("experts"), "qwen3_moe", **checkpoints.EXPERTS)


@pytest.fixture
def adapter(tmp_path_factory):
    import checkpoints
    from vllm.lora.request import LoRARequest

    return LoRARequest(
        "adapter", 1, str(checkpoints.write_adapter(tmp_path_factory.mktemp("lora")))
    )
