"""vLLM's own compiler and its cache, as a GPU's engine uses them, but with no CUDA graphs."""

import pytest
from checkpoints import LAYERS
from engines import generates, started, watching
from updates import check_a_failed_reload, check_each_write
from vllm.compilation.counter import compilation_counter
from vllm.config import CompilationMode
from vllm.platforms.cpu import CpuPlatform

from solgemm.integrations.vllm import _compile_cache, _overlap

pytestmark = generates


@pytest.fixture(autouse=True)
def _vllms_compiler(tmp_path, monkeypatch):
    def keep_the_mode(config, own=CpuPlatform.check_and_update_config):
        own(config)  # which picks a simpler compiler
        config.compilation_config.mode = CompilationMode.VLLM_COMPILE
        config.compilation_config.compile_sizes = []

    monkeypatch.setattr(CpuPlatform, "check_and_update_config", staticmethod(keep_the_mode))
    # This pass rewrites only the wheel's CUDA operators, and looks them up.
    monkeypatch.setattr(
        "vllm.compilation.passes.utility.fix_functionalization.FixFunctionalizationPass.__call__",
        lambda *_: None,
    )
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))


@pytest.fixture
def compiled(llama):
    """Runs an engine, and returns its calls, its logits and whether its graph was cached."""

    def run(mode):
        loaded = compilation_counter.num_aot_artifacts_loaded
        with started(llama, mode, enforce_eager=False) as engine, watching() as calls:
            logits = engine.logits([[5, 6, 7]], tokens=1)
        return calls, logits, compilation_counter.num_aot_artifacts_loaded > loaded

    return run


@pytest.mark.slow
def test_a_cached_graph_is_reused_only_in_its_own_mode(compiled, monkeypatch):
    calls, _, was_cached = compiled("stock")
    assert not calls
    assert not was_cached

    logits = []
    for mode, is_cached in (("dense", False), ("packed", False), ("packed", True), ("dense", True)):
        calls, found, was_cached = compiled(mode)
        logits.append(found)
        assert was_cached == is_cached
        assert [call.packed for call in calls] == [mode == "packed"] * (4 * LAYERS + 1)
        assert sum(call.gated for call in calls) == LAYERS
        assert all(call.constant_weights for call in calls)
    assert all(found == logits[0] for found in logits)

    # Without the plug-in's part of the key, only the head would reach the library.
    monkeypatch.setattr(_compile_cache, "set_apart", lambda *_: None)
    monkeypatch.setattr(_overlap, "overlap_compiled_kernels", lambda _: None)  # also in the key
    calls, _, was_cached = compiled("dense")
    assert was_cached
    assert len(calls) == 1


def test_compiled_code_sees_each_write_and_survives_a_failed_reload(llama, tmp_path):
    compilations = compilation_counter.num_backend_compilations
    with started(llama, "packed", enforce_eager=False) as engine:
        assert compilation_counter.num_backend_compilations > compilations
        check_a_failed_reload(engine, llama, tmp_path)
        check_each_write(engine, llama, tmp_path)
