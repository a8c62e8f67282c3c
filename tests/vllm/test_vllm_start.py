"""How the plug-in is asked for, and what it refuses."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import checkpoints
import pytest
import torch
import vllm
from engines import OPTIONS, started
from safetensors.torch import save_file
from vllm.compilation.caching import aot_compile_hash_factors
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.model_executor.layers.linear import UnquantizedLinearMethod
from vllm.ray.ray_env import get_env_vars_to_copy
from vllm.utils.argparse_utils import FlexibleArgumentParser
from vllm.v1.engine.core import EngineCore
from vllm.v1.worker.worker_base import WorkerWrapperBase

import solgemm_vllm
from solgemm._convert import selfcheck
from solgemm._weights.tensor import PackedWeight
from solgemm.integrations.vllm import _methods, _quantization, _request
from solgemm_vllm import register

OVERLAP = "triton.enable_pdl"


def inductor_options(engine):
    return engine.worker.vllm_config.compilation_config.inductor_compile_config


@pytest.mark.parametrize(("given", "expected"), [({}, True), ({OVERLAP: False}, False)])
def test_compiled_kernels_overlap_unless_the_user_says_no(llama, given, expected):
    config = OPTIONS["compilation_config"] | {"inductor_compile_config": given}
    with started(llama, "dense", compilation_config=config) as engine:
        assert inductor_options(engine)[OVERLAP] is expected


def test_importing_solgemm_does_not_import_vllm():
    code = "import sys, solgemm.integrations.vllm; sys.exit('vllm' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_unasked_it_changes_nothing(llama, monkeypatch):
    monkeypatch.setenv("SOLGEMM_VLLM", " Off ")
    with started(llama, "stock") as engine:
        assert not engine.log
        assert engine.worker.vllm_config.additional_config == {}
        assert OVERLAP not in inductor_options(engine)
        assert type(engine.model.model.layers[0].mlp.down_proj.quant_method) is (
            UnquantizedLinearMethod
        )
        assert not {"sleep", "load_model"} & {
            *vars(engine.worker.worker),
            *vars(engine.worker.model_runner),
        }


@pytest.mark.parametrize(
    ("value", "is_on"),
    [("1", True), (" TRUE ", True), ("On", True), ("yes", True), ("", False), ("False", False)],
)
def test_the_variable_as_users_type_it(monkeypatch, value, is_on):
    monkeypatch.setenv("SOLGEMM_VLLM", value)
    assert _request.variable_is_on() is is_on


def test_another_value_is_refused(llama, monkeypatch):
    monkeypatch.setenv("SOLGEMM_VLLM", "packed")
    message = "SOLGEMM_VLLM is 'packed'; expected 1 or 0"
    with pytest.raises(ValueError, match=message), started(llama, "stock"):
        pass


def test_a_model_too_small_to_gain_from_packing_starts_dense(llama, monkeypatch):
    monkeypatch.setattr("solgemm._convert.packing.supports", lambda weight: True)
    with started(llama, "packed") as engine:
        assert not isinstance(engine.model.model.layers[0].mlp.down_proj.weight, PackedWeight)
        assert "so small that decoding would be slower packed" in "".join(engine.log)


@pytest.mark.parametrize(
    ("untuned", "message"),
    [(torch.Tensor, "can serve no layer"), (PackedWeight, "can pack no layer")],
)
def test_the_portable_kernel_needs_force(llama, monkeypatch, untuned, message):
    monkeypatch.setattr(_methods, "has_tuned_kernels", lambda weight: True)
    monkeypatch.setattr(_methods, "supports", lambda weight: untuned is PackedWeight)
    refusal = f"{message} .*SOLGEMM_VLLM=force"
    with pytest.raises(ValueError, match=refusal), started(llama, "packed"):
        pass
    monkeypatch.setenv("SOLGEMM_VLLM", "Force")
    with started(llama, "packed") as engine:
        assert isinstance(engine.model.model.layers[0].mlp.down_proj.weight, PackedWeight)


@pytest.mark.parametrize("is_wrong", [False, True])
def test_a_new_card_is_checked_first(qwen_with_experts, mode, monkeypatch, is_wrong):
    checked, own_calls = set(), selfcheck.calls_of

    def calls_of(layer, tokens):
        checked.add((layer.shape, layer.is_packed))
        calls = own_calls(layer, tokens)
        return calls._replace(dense=lambda batch: calls.dense(batch) + is_wrong)

    monkeypatch.setattr(selfcheck, "card_of", lambda _: "NVIDIA X1")
    monkeypatch.setattr(selfcheck, "calls_of", calls_of)
    if is_wrong:
        with pytest.raises(RuntimeError, match="fails its check"), started(qwen_with_experts, mode):
            pass
        return
    with started(qwen_with_experts, mode) as engine:
        assert engine.log[0].endswith("each kind of layer first. Its speed there is unmeasured.")
    shapes = (256, 128), (128, 128), (6, 128), (512, 128), (6, 128, 128)
    assert checked == {(shape, mode == "packed") for shape in shapes}


def test_the_command_line_takes_the_name_in_any_case(llama):
    with started(llama, "packed") as engine:
        expected = type(engine.worker.vllm_config.quant_config)
    parser = AsyncEngineArgs.add_cli_args(FlexibleArgumentParser())
    typed = ["--model", str(llama), "--quantization", "SolGemm", "--skip-tokenizer-init"]
    config = AsyncEngineArgs.from_cli_args(parser.parse_args(typed)).create_engine_config()
    assert _request.of(config).pack
    assert type(pickle.loads(pickle.dumps(config.quant_config))) is expected


@pytest.mark.parametrize(
    ("mode", "options", "message"),
    [
        (
            "packed",
            {"dtype": "float16"},
            "float16 is not supported for quantization method solgemm",
        ),
        ("packed", {"cpu_offload_gb": 1}, "cannot go with --cpu-offload-gb"),
        ("packed", {"offload_group_size": 2}, "cannot go with --offload-group-size"),
        ("dense", {"dtype": "float32"}, r"can serve no layer .* \(its weight is float32\)"),
    ],
)
def test_what_cannot_work_is_refused_by_name(llama, mode, options, message):
    with pytest.raises(ValueError, match=message), started(llama, mode, **options):
        pass


def test_vllm_lets_every_gpu_with_a_kernel_ask_for_packing():
    assert _quantization.PackedConfig.get_min_capability() == 80


@pytest.mark.parametrize(
    ("checkpoint", "model_type"),
    [
        ({"quant_method": "fp8", "activation_scheme": "dynamic"}, "llama"),
        ({"quant_method": "mxfp4"}, "gpt_oss"),
        ({"quant_method": "modelopt", "quant_algo": "FP8"}, "llama"),
        ({"quant_method": "gptq", "bits": 4, "group_size": 128, "sym": True}, "llama"),
    ],
    ids=["fp8", "gpt-oss", "modelopt", "gptq"],
)
def test_a_quantised_checkpoint_is_refused(llama, checkpoint, model_type):
    overrides = {"quantization_config": checkpoint, "model_type": model_type}
    message = "packs only a bfloat16 checkpoint, and this one is quantised"
    with pytest.raises(ValueError, match=message), started(llama, "packed", hf_overrides=overrides):
        pass


def run_python(code, **variables):
    command = [sys.executable, "-c", code]
    options = {"capture_output": True, "text": True, "check": False}
    return subprocess.run(command, env=os.environ | variables, **options)


def test_a_package_that_fails_to_import_stops_only_those_who_ask():
    code = """if True:
        import os, torch, vllm.plugins
        del torch._C._swap_tensor_impl
        vllm.plugins.load_general_plugins()
        print("not asked")
        os.environ["SOLGEMM_VLLM"], vllm.plugins.plugins_loaded = "1", False
        vllm.plugins.load_general_plugins()"""
    result = run_python(code)
    assert "not asked" in result.stdout
    assert "lacks a name that solgemm needs" in result.stderr.splitlines()[-1]
    assert "_swap_tensor_impl" in result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("variable", "allowed", "expected"),
    [
        ("1", "", "solgemm"),
        ("On", "a,b", "a,b,solgemm"),
        ("1", "solgemm", "solgemm"),
        ("0", "a", "a"),
    ],
)
def test_a_list_of_plugins_does_not_hide_the_variable(variable, allowed, expected):
    folder = Path(solgemm_vllm.__file__).parents[1]
    code = f"import os, site; site.addsitedir('{folder}'); print(os.environ['VLLM_PLUGINS'])"
    assert run_python(code, SOLGEMM_VLLM=variable, VLLM_PLUGINS=allowed).stdout.strip() == expected


def test_an_untested_release_gets_a_warning(llama, monkeypatch):
    monkeypatch.setattr(vllm, "__version__", "0.99.0")
    with started(llama, "dense") as engine:
        assert engine.log[0] == "solgemm is tested with vLLM 0.26.0 and 0.36.0, and this is 0.99.0."


def test_offloaded_weights_are_not_called_constant(llama, monkeypatch):
    monkeypatch.setenv("SOLGEMM_VLLM", "1")
    arguments = vllm.EngineArgs(str(llama), offload_group_size=2, **OPTIONS)
    assert not _request.of(arguments.create_engine_config()).constant_weights


def test_a_missing_weight_is_still_reported_when_packing(tmp_path):
    weights = checkpoints.weights(checkpoints.write(tmp_path))
    del weights["model.norm.weight"]
    save_file({name: w.clone() for name, w in weights.items()}, tmp_path / "model.safetensors")
    with pytest.raises(ValueError, match=r"model\.norm\.weight"), started(tmp_path, "packed"):
        pass


def test_a_release_without_the_first_hook_stops_only_those_who_ask(monkeypatch):
    monkeypatch.delattr(WorkerWrapperBase, "init_device")
    register()
    monkeypatch.setenv("SOLGEMM_VLLM", "1")
    with pytest.raises(RuntimeError, match=f"vLLM {vllm.__version__} lacks a hook .*init_device"):
        register()


def test_a_release_without_a_later_hook_stops(llama, mode, monkeypatch):
    with started(llama, "stock") as engine:
        runner_classes = type(engine.worker.model_runner).__mro__
    for each in runner_classes:
        if "get_draft_model" in vars(each):
            monkeypatch.delattr(each, "get_draft_model")
    with pytest.raises(RuntimeError, match=r"lacks a hook .*get_draft_model"), started(llama, mode):
        pass


def test_stock_kernels_never_run_silently(llama, mode, monkeypatch):
    vllm.plugins.load_general_plugins()
    monkeypatch.setattr(WorkerWrapperBase, "init_device", WorkerWrapperBase.init_device.__wrapped__)
    with pytest.raises(RuntimeError, match="lacks a hook"), started(llama, mode):
        pass


def test_ray_hands_the_variable_to_its_workers(monkeypatch):
    monkeypatch.setattr(WorkerWrapperBase, "init_device", WorkerWrapperBase.init_device)
    monkeypatch.setattr(EngineCore, "_initialize_kv_caches", EngineCore._initialize_kv_caches)
    monkeypatch.setitem(vllm.envs.environment_variables, "SOLGEMM_VLLM", None)
    del vllm.envs.environment_variables["SOLGEMM_VLLM"]
    monkeypatch.setenv("SOLGEMM_VLLM", "1")
    register()
    assert "SOLGEMM_VLLM" in get_env_vars_to_copy()


def test_each_mode_has_a_compile_cache_of_its_own(llama, tmp_path):
    def keys(mode, **options):
        compilation = {"custom_ops": ["none"], "cache_dir": str(tmp_path)}
        with started(llama, mode, compilation_config=compilation, **options) as engine:
            config = engine.worker.vllm_config
            return aot_compile_hash_factors(config)[1], config.compilation_config.cache_dir

    stock, dense, packed = keys("stock"), keys("dense"), keys("packed")
    assert stock[1] == str(tmp_path)
    for three in zip(stock, dense, packed, strict=True):
        assert len(set(three)) == 3
    assert keys("packed") == packed


def test_a_compiled_graph_gets_plain_tensors_and_keeps_the_bits(llama, mode):
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        assert not any(hasattr(tensor, "__tensor_flatten__") for tensor in inputs)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    with started(llama, mode) as engine:
        mlp, x = engine.model.model.layers[0].mlp, torch.randn(5, 128).bfloat16()
        compiled = torch.compile(lambda x: mlp(x), backend=backend, fullgraph=True)
        torch._dynamo.mark_dynamic(x, 0)
        assert torch.equal(compiled(x), mlp(x))
        mlp.down_proj.weight.data = -mlp.down_proj.weight.data
        assert torch.equal(compiled(x), mlp(x))
    (graph,) = graphs
    products = [node for node in graph.graph.nodes if "_product" in str(node.target)]
    assert [node.kwargs["constant_weights"] for node in products] == [True, True]
