"""Whatever works on a model before packing works after it, with the same values."""

import copy
import random
from concurrent.futures import ThreadPoolExecutor

import accelerate
import peft
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint
from models import MLP, Q, assert_same_weights, logits, packed_names, pair, wide
from reference import same_bits
from writes import STEPS, Subject

import solgemm

LAYERS = 8


def assert_alike(packed, dense):
    assert same_bits(logits(packed.model), logits(dense.model))
    assert_same_weights(packed.model.state_dict(), dense.model.state_dict())
    assert_same_weights(dict(enumerate(packed.aliases)), dict(enumerate(dense.aliases)))


def run(subjects, step, layer_name, seed):
    kept_identity = []
    for subject in subjects:
        subject.layer_name, subject.seed = layer_name, seed
        before = subject.weight
        STEPS[step](subject)
        kept_identity.append(subject.weight is before)
    assert kept_identity[0] == kept_identity[1]


@pytest.mark.parametrize("step", STEPS)
def test_each_step_and_later_writes_reach_the_model(device, step):
    subjects = [Subject(model) for model in pair(device)[::2]]
    for seed, name in enumerate((step, "write_through_what_was_kept", "write_some_columns")):
        run(subjects, name, Q, seed)
        assert_alike(*subjects)


@pytest.mark.parametrize("seed", range(40))
def test_random_sequences_of_steps(device, seed):
    choices = random.Random(seed)
    model, patch, dense = pair(device)
    subjects = Subject(model), Subject(dense)
    for index in range(12):
        step = choices.choice([*STEPS, *["write_through_what_was_kept"] * 4])
        layer_name = choices.choice([Q, f"{MLP}.gate_proj"])
        print(step, layer_name)
        run(subjects, step, layer_name, index)
        if choices.random() < 0.5:  # as running the model may pack a weight again
            assert_alike(*subjects)
    assert_alike(*subjects)
    patch.undo()
    assert_same_weights(subjects[0].model.state_dict(), subjects[1].model.state_dict())


@pytest.mark.parametrize(
    "step",
    [
        *("copy_into_the_state_dict", "copy_with_some_zeros", "keep_a_view", "assign_new_data"),
        *("keep_a_weak_reference_and_a_graph", "move_as_to_another_device", "deep_copy"),
        *("save_and_load_a_weight", "save_and_load_with_safetensors", "replace_the_parameter"),
    ],
)
def test_a_weight_stays_packed_where_it_can(device, step):
    subject = Subject(pair(device)[0], Q)
    STEPS[step](subject)
    logits(subject.model)
    assert len(packed_names(subject.model)) == LAYERS


def test_assigned_data_is_packed_once_nobody_else_holds_it(device):
    subject = Subject(pair(device)[0], Q)
    STEPS["assign_data_and_keep_it"](subject)
    logits(subject.model)
    assert Q not in packed_names(subject.model)
    STEPS["drop_what_was_kept"](subject)
    logits(subject.model)
    assert Q in packed_names(subject.model)


def test_assigning_to_every_weight_leaves_only_the_last_few_dense(device):
    model = pair(device)[0]
    for parameter in model.parameters():
        parameter.data = parameter.data * 2
    assert len(packed_names(model)) >= LAYERS - 2


SAVERS = {
    "save_pretrained": lambda model, folder: model.save_pretrained(folder, max_shard_size="100KB"),
    "save_file": lambda m, folder: safetensors.torch.save_file(m.state_dict(), folder / "file"),
    "save_model": lambda model, folder: safetensors.torch.save_model(model, folder / "file"),
    "accelerate": lambda model, folder: accelerate.Accelerator(cpu=True).save_model(model, folder),
}


@pytest.mark.parametrize("saver", SAVERS)
def test_savers_write_the_dense_files_and_leave_the_model_packed(device, saver, tmp_path):
    model, _, dense = pair(device)
    written = []
    for name, each in (("packed", model), ("dense", dense)):
        (tmp_path / name).mkdir()
        SAVERS[saver](each, tmp_path / name)
        written.append({file.name: file.read_bytes() for file in (tmp_path / name).iterdir()})
    assert written[0] == written[1]
    assert len(packed_names(model)) == LAYERS


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_a_distributed_checkpoint_loads_in_place(tmp_path):
    model, other = pair()[0], pair()[0]
    torch.distributed.checkpoint.save(other.state_dict(), checkpoint_id=tmp_path)
    torch.distributed.checkpoint.load(model.state_dict(), checkpoint_id=tmp_path)
    assert same_bits(logits(model), logits(other))


TOOLS = {
    "peft's preparation": peft.prepare_model_for_kbit_training,
    "offloading": lambda model: accelerate.cpu_offload(model, model.device),
    "dispatching": lambda model: accelerate.dispatch_model(
        model, {"": model.device}, force_hooks=True
    ),
    "resizing": lambda model: model.resize_token_embeddings(136, mean_resizing=False),
    "averaging": lambda model: torch.optim.swa_utils.AveragedModel(model).update_parameters(model),
}


@pytest.mark.parametrize("tool", TOOLS)
def test_other_tools(device, tool):
    results = []
    for model in pair(device)[::2]:
        torch.manual_seed(1)
        TOOLS[tool](model)
        with torch.no_grad():
            results.append(model(torch.arange(9, device=device)[None]).logits)
    assert same_bits(*results)


def test_pytorchs_option_to_swap_parameters(monkeypatch):
    monkeypatch.setattr(torch.__future__, "_swap_module_params_on_conversion", True)
    models = pair()[::2]
    for model in models:
        model.load_state_dict({name: 2 * value for name, value in model.state_dict().items()})
        model._apply(torch.clone).half().bfloat16()
    assert same_bits(*map(logits, models))


def test_threads_that_write_different_rows_lose_nothing(device):
    new = torch.randn(256, 1024).to(device, torch.bfloat16)
    packed = solgemm.pack(-new)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(torch.Tensor.copy_, packed.chunk(32), new.chunk(32)))
    assert same_bits(solgemm.unpack(packed), new)


@torch.no_grad()
def test_a_model_that_was_compiled_before_packing_sees_writes():
    model, x = wide(), torch.randn(3, 128).bfloat16()
    solgemm.patch(model, force=True)
    mlp = model.get_submodule(MLP)
    compiled = torch.compile(mlp, backend="aot_eager", fullgraph=True)
    before = compiled(x)
    assert len(solgemm.patch(model, force=True, pack=True).packed) == LAYERS
    mlp.state_dict()["down_proj.weight"].neg_()
    assert same_bits(compiled(x), -before)


def test_the_meta_device_and_back():
    model, _, dense = pair()
    layers = [each.get_submodule(MLP) for each in (model, dense)]
    state = copy.deepcopy(layers[1].state_dict())
    assert all(value.is_meta for value in layers[0].to("meta").state_dict().values())
    layers[0].to_empty(device="cpu").load_state_dict(state)
    assert same_bits(logits(model), logits(dense))


def test_a_view_from_before_packing_still_writes_the_model():
    model = wide()
    dense = copy.deepcopy(model)
    views = [each.get_submodule(Q).weight.data[3:] for each in (model, dense)]
    assert len(solgemm.patch(model, force=True, pack=True).packed) == LAYERS - 1
    solgemm.patch(dense, force=True)
    for view in views:
        view.neg_()
    assert same_bits(logits(model), logits(dense))


def test_code_that_bypasses_pytorch_gets_an_error_with_the_remedy():
    weight = pair()[0].lm_head.weight.detach()
    with pytest.raises(RuntimeError, match=r"call weight\.data_ptr\(\)"):
        torch.utils.dlpack.to_dlpack(weight)
    weight.data_ptr()
    alias = torch.from_dlpack(torch.utils.dlpack.to_dlpack(weight))
    assert not alias.zero_().any()
    assert not weight.any()
