"""Models that accelerate has placed, or that FSDP2 has sharded."""

import copy

import accelerate
import pytest
import torch
from accelerate.hooks import remove_hook_from_module
from models import MLP, TOKENS, assert_same_logits, library_calls, logits, recorded_calls, tiny
from reference import relative_error
from torch import distributed
from torch.distributed.fsdp import FSDPModule, MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import solgemm

CALLS = {"linear": 6, "swiglu": 1}


def dispatch(model):
    place = model.device.index if model.device.type == "cuda" else "cpu"
    blocks = dict.fromkeys(("model", "lm_head"), place)
    accelerate.dispatch_model(model, blocks, main_device=place, force_hooks=True)
    assert "forward" in vars(model.get_submodule(MLP).gate_proj)


@pytest.mark.parametrize("patch_first", [False, True])
def test_a_device_map_in_either_order(device, patch_first):
    model = tiny().to(device)
    reference = copy.deepcopy(model)
    if not patch_first:
        dispatch(model)
    patch = solgemm.patch(model, force=True)
    if patch_first:
        dispatch(model)
    assert (patch.left, library_calls(model)) == ({}, CALLS)
    assert_same_logits(model, reference)

    patch.undo()
    assert library_calls(model) == {}
    assert torch.equal(logits(model), logits(reference))
    assert solgemm.patch(model, force=True).left == {}
    assert library_calls(model) == CALLS


def test_a_model_with_a_device_map_packs(device):
    model = tiny(dtype=torch.bfloat16, hidden_size=128, head_dim=64, intermediate_size=128)
    dispatch(model.to(device))
    solgemm.patch(model, force=True)
    expected = logits(model)
    assert len(solgemm.patch(model, force=True, pack=True).packed) == 8
    assert library_calls(model) == CALLS
    assert torch.equal(logits(model), expected)


def test_a_model_whose_hooks_were_removed():
    model = tiny()
    dispatch(model)
    remove_hook_from_module(model, recurse=True)
    solgemm.patch(model, force=True)
    assert library_calls(model) == library_calls(copy.deepcopy(model)) == CALLS


def test_a_hooked_mlp_compiles():
    model, graphs = tiny(), []
    dispatch(model)
    solgemm.patch(model, force=True)
    mlp, x = model.get_submodule(MLP), torch.randn(3, 64).half()
    compiled = torch.compile(mlp, backend=lambda g, _: graphs.append(g.code) or g)
    assert torch.equal(compiled(x), mlp(x))
    assert any("solgemm.swiglu" in code for code in graphs)


def test_another_of_accelerate_s_hooks_is_called():
    class Negating(accelerate.hooks.ModelHook):
        def post_forward(self, module, output):
            return -output

    model = tiny()
    reference = copy.deepcopy(model)
    solgemm.patch(model, force=True)
    for each in (model, reference):
        accelerate.hooks.add_hook_to_module(each.get_submodule(MLP).up_proj, Negating())
    assert library_calls(model) == {"linear": 8}
    assert_same_logits(model, reference)


@pytest.mark.parametrize("patch_first", [False, True])
def test_offloaded_weights(patch_first):
    model = tiny()
    reference = copy.deepcopy(model)
    if patch_first:
        solgemm.patch(model, force=True)
    accelerate.cpu_offload(model, execution_device="cpu")
    if not patch_first:
        assert "not on a CUDA or CPU device" in solgemm.patch(model, force=True).left["lm_head"]
    with torch.no_grad(), recorded_calls() as calls:
        assert relative_error(model(TOKENS).logits, logits(reference)) < 5e-3
    assert calls == ({"linear": 8} if patch_first else {})


@pytest.fixture
def mesh(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    store = distributed.FileStore(str(tmp_path / "store"), 1)
    distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield distributed.init_device_mesh("cpu", (1,))
    distributed.destroy_process_group()


@pytest.mark.parametrize("patch_first", [False, True])
@pytest.mark.parametrize("stored", [torch.float16, torch.float32])
def test_fsdp_in_either_order(mesh, patch_first, stored):
    model = tiny(dtype=stored)
    reference = copy.deepcopy(model)
    policy = MixedPrecisionPolicy(param_dtype=torch.float16)
    if patch_first:
        patch = solgemm.patch(model, force=True)
    for each in (model, reference):
        for name in (MLP, "model.layers.0", "lm_head", ""):
            fully_shard(each.get_submodule(name), mesh=mesh, mp_policy=policy)
    if not patch_first:
        patch = solgemm.patch(model, force=True)
    assert patch.left == {}

    with recorded_calls() as calls:
        for each in (model, reference):
            each(TOKENS, labels=TOKENS).loss.backward()
    assert calls == CALLS
    for actual, expected in zip(model.parameters(), reference.parameters(), strict=True):
        assert relative_error(actual.grad.to_local(), expected.grad.to_local()) < 1e-2

    patch.undo()
    assert isinstance(model.lm_head, FSDPModule)
    assert not any("solgemm" in str(type(module).__mro__) for module in model.modules())
    assert torch.equal(logits(model), logits(reference))


def test_sharded_weights_stay_dense(mesh):
    model = fully_shard(tiny(dtype=torch.bfloat16), mesh=mesh)
    patch = solgemm.patch(model, force=True, pack=True)
    assert (patch.packed, set(patch.dense.values())) == ({}, {"its weight is sharded"})


@pytest.mark.parametrize("patch_first", [False, True])
def test_tensor_parallel_layers_run_pytorch_s_code(mesh, patch_first):
    mlp, x = tiny().get_submodule(MLP), torch.randn(3, 64).half()
    expected = mlp(x)
    if patch_first:
        solgemm.patch(mlp, force=True)
    plan = {"gate_proj": ColwiseParallel(), "up_proj": ColwiseParallel()}
    parallelize_module(mlp, mesh, plan | {"down_proj": RowwiseParallel()})
    if not patch_first:
        assert "sharded" in solgemm.patch(mlp, force=True).left["up_proj"]
    assert torch.equal(mlp(x), expected)
