"""What only a GPU has: CUDA graphs, sleep and a KV cache that takes the memory left."""

import os
import re

import checkpoints
import pytest
import torch
from checkpoints import LAYERS
from engines import distance, started
from updates import check_a_failed_reload, check_each_write

import solgemm
from solgemm._ops.experts.top_k import top_k
from solgemm.integrations.vllm import _routers

pytestmark = pytest.mark.skipif(
    not (
        os.environ.get("TEST_ON_GPU")
        and torch.cuda.is_available()
        and torch.cuda.get_device_capability() == (9, 0)
    ),
    reason="needs a Hopper GPU, and TEST_ON_GPU=1",
)
GRAPHS = {"enforce_eager": False, "compilation_config": {"cudagraph_capture_sizes": [1, 2, 4]}}
PROMPTS = [[5, 6, 7, 8, 9, 10], [9, 10], [11, 12, 13]]  # the first is longer than any graph


@pytest.fixture(autouse=True)
def _a_process_for_each_engine(monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_V1_MULTIPROCESSING", "1")
    monkeypatch.setenv("VLLM_WORKER_MULTIPROC_METHOD", "spawn")


def test_graphs_keep_the_bits_in_both_modes_and_any_batch(llama, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    logits = []
    for mode in ("dense", "packed"):
        with started(llama, mode, **GRAPHS) as engine:
            with engine.watching_workers() as calls_by_worker:
                engine.logits(PROMPTS[:1], tokens=1)
            (calls,) = calls_by_worker
            assert [call.packed for call in calls] == [mode == "packed"] * (4 * LAYERS + 1)
            logits += [engine.logits(PROMPTS[:batch])[0] for batch in (1, 2, 3)]
    assert all(each == logits[0] for each in logits)


def test_a_model_with_experts_keeps_the_bits_in_both_modes_and_any_batch(tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_BATCH_INVARIANT", "1")
    sizes = checkpoints.EXPERTS | {"shared_expert_intermediate_size": 128}
    folder, logits = checkpoints.write(tmp_path, "qwen2_moe", **sizes), []
    for mode in ("dense", "packed"):
        with started(folder, mode, **GRAPHS) as engine:
            logits += [engine.logits(PROMPTS[:batch])[0] for batch in (1, 2, 3)]
    assert all(each == logits[0] for each in logits)


def _routers_that_are_ours(worker):
    runners = _routers.runners(worker.get_model().modules())
    return sum("_compute_routing" in vars(runner.router) for runner in runners)


def test_experts_are_served_without_force(qwen_with_experts):
    with started(qwen_with_experts, "stock", quantization="solgemm") as engine:
        assert engine.llm.collective_rpc(_routers_that_are_ours) == [LAYERS]


def test_graphs_of_experts_agree_with_stock_after_sleep(qwen_with_experts, tmp_path):
    other = checkpoints.write(tmp_path, "qwen3_moe", seed=1, **checkpoints.EXPERTS)
    with started(other, "stock") as engine:
        expected = engine.logits(PROMPTS[1:2])
    with started(qwen_with_experts, "packed", enable_sleep_mode=True, **GRAPHS) as engine:
        assert engine.llm.collective_rpc(_routers_that_are_ours) == [LAYERS]
        first = engine.logits(PROMPTS[1:2])
        engine.llm.sleep(level=1)
        engine.llm.wake_up()
        assert engine.logits(PROMPTS[1:2]) == first
        engine.llm.sleep(level=2)
        engine.llm.wake_up(["weights"])
        engine.llm.collective_rpc("reload_weights", kwargs={"weights_path": str(other)})
        engine.llm.wake_up(["kv_cache"])
        assert distance(engine.logits(PROMPTS[1:2]), expected) < 0.02 < distance(first, expected)


def test_graphs_add_lora_to_the_served_layers(llama, adapter, mode):
    lora, prompts = {"enable_lora": True, "max_lora_rank": 8}, PROMPTS[1:2]
    with started(llama, "stock", **lora) as engine:
        expected = engine.logits(prompts, lora_request=adapter)
    with started(llama, mode, **lora, **GRAPHS) as engine:
        with engine.watching_workers() as calls_by_worker:
            engine.logits(PROMPTS[:1], tokens=1, lora_request=adapter)
        (calls,) = calls_by_worker
        assert [call.packed for call in calls] == [mode == "packed"] * (4 * LAYERS + 1)
        assert distance(engine.logits(prompts, lora_request=adapter), expected) < 0.02
        assert distance(engine.logits(prompts), expected) > 0.04


def test_graphs_see_each_write_and_survive_a_failed_reload(llama, tmp_path):
    with started(llama, "packed", **GRAPHS) as engine:
        check_a_failed_reload(engine, llama, tmp_path)
        check_each_write(engine, llama, tmp_path)


def test_only_a_kernel_before_ours_lets_the_next_one_start(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("VLLM_CACHE_ROOT", str(tmp_path))
    with started(llama, "packed", **GRAPHS):
        sources = [path.read_text() for path in tmp_path.rglob("*.py")]
    triggers = []
    for source in filter(lambda source: "async_compile.wait" in source, sources):
        kernels = dict(re.findall(r"(\w+) = async_compile.triton\(.*?'''(.*?)'''", source, re.S))
        code = re.sub(r"#.*", "", source[source.index("def call(self") :])
        calls = re.findall(r"(\w+)\.run\(|torch\.ops\.(\w+)", code)
        for (name, _), (_, following) in zip(calls, [*calls[1:], ("", "")], strict=True):
            if name:
                kernel = kernels[name]
                assert "'launch_pdl': True" in kernel
                assert kernel.index("gdc_wait") < kernel.index("tl.store")
                assert kernel.index("gdc_wait") < (kernel + "tl.load").index("tl.load")
                triggers.append("gdc_launch_dependents" in kernel)
                assert following == "solgemm" or not triggers[-1], name
    assert set(triggers) == {False, True}


def test_graphs_see_new_weights_after_sleep(llama, tmp_path, mode):
    other = checkpoints.write(tmp_path, seed=1)
    with started(llama, mode, enable_sleep_mode=True, **GRAPHS) as engine:
        first = engine.logits(PROMPTS[:1])
        engine.llm.sleep(level=1)
        engine.llm.wake_up()
        assert engine.logits(PROMPTS[:1]) == first
        for folder in (other, llama):
            engine.llm.sleep(level=2)
            engine.llm.wake_up(["weights"])
            engine.llm.collective_rpc("reload_weights", kwargs={"weights_path": str(folder)})
            engine.llm.wake_up(["kv_cache"])
            assert (engine.logits(PROMPTS[:1]) == first) == (folder == llama)


@pytest.mark.parametrize("can_sleep", [False, True])
def test_the_kv_cache_gets_what_packing_frees(tmp_path, can_sleep):
    hidden, inner, heads, head_size = 4096, 14336, 2, 32
    folder = checkpoints.write(tmp_path, hidden_size=hidden, intermediate_size=inner)
    options = {"kv_cache_memory_bytes": None, "gpu_memory_utilization": 0.2}
    sizes = {}
    for mode in ("dense", "packed"):
        with started(folder, mode, enable_sleep_mode=can_sleep, **options) as engine:
            cache = engine.llm.llm_engine.vllm_config.cache_config
            sizes[mode] = cache.num_gpu_blocks * cache.block_size * LAYERS * heads * head_size * 4
    a_quarter_of_the_mlps = LAYERS * 3 * hidden * inner * 2 / 4
    assert sizes["packed"] - sizes["dense"] == pytest.approx(a_quarter_of_the_mlps, rel=0.3)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("tokens", [4, 300])
def test_experts_are_as_close_to_fp64_as_vllms(dtype, tokens):
    from vllm.model_executor.layers.fused_moe.fused_moe import fused_experts

    torch.manual_seed(0)
    x, gate_up, down = (
        torch.randn(shape, device="cuda", dtype=dtype) * scale
        for shape, scale in (((tokens, 1024), 1), ((16, 1024, 1024), 0.03), ((16, 1024, 512), 0.04))
    )
    weights, ids = torch.rand(tokens, 16, device="cuda").topk(4)
    gate, up = (x.double() @ gate_up.double().mT).chunk(2, -1)
    by_expert = (torch.nn.functional.silu(gate) * up) @ down.double().mT
    exact = (by_expert[ids, torch.arange(tokens)[:, None]] * weights[..., None]).sum(1)
    ours = solgemm.experts(x, gate_up, down, ids, weights)
    theirs = fused_experts(x, gate_up, down, weights, ids.int())
    assert (ours - exact).norm() <= (theirs - exact).norm()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize(("experts", "slots", "renormalize"), [(128, 8, True), (60, 4, False)])
def test_our_choice_of_experts_is_vllms(dtype, experts, slots, renormalize):
    from vllm.model_executor.layers.fused_moe.router.fused_topk_router import fused_topk

    torch.manual_seed(0)
    logits = torch.randn(300, experts, device="cuda").bfloat16().to(dtype)  # so some are equal
    their_weights, their_ids, _ = fused_topk(logits, logits, slots, renormalize)
    is_padding = torch.arange(300, device="cuda") >= 290
    weights, ids = top_k(logits, slots, renormalize, is_padding)
    assert torch.equal(ids, their_ids.masked_fill(is_padding[:, None], -1))
    torch.testing.assert_close(weights, their_weights * ~is_padding[:, None], rtol=1e-5, atol=0)
