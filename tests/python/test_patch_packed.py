"""patch(pack=True): the same bits from less memory, and ordinary weights for everyone else."""

import copy
import io
import pickle
import weakref

import peft
import pytest
import torch
import transformers
from models import (
    MLP,
    TOKENS,
    Q,
    assert_same_weights,
    library_calls,
    logits,
    packed_names,
    pair,
    wide,
)
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import solgemm
from solgemm._convert import packing
from solgemm._weights import buffer

LAYERS = 8


def any_bits(*shape):
    return torch.randint(-(2**15), 2**15, shape, dtype=torch.int16).view(torch.bfloat16)


@pytest.mark.parametrize("family", ["llama", "gemma", "phi3", "qwen2"])
def test_packing_and_undo_keep_every_bit(device, family):
    model, patch, dense = pair(device, family, tie_word_embeddings=False)
    assert patch.dense == {}
    assert packed_names(model) == patch.packed.keys() != set()
    assert library_calls(model) == library_calls(dense)
    assert torch.equal(logits(model), logits(dense))

    patch.undo()
    assert packed_names(model) == set()
    assert_same_weights(model.state_dict(), dense.state_dict())
    assert all(type(p) is nn.Parameter and p.requires_grad for p in model.parameters())


def test_the_report_and_the_progress(capsys):
    model, patch, dense = pair(tie_word_embeddings=True)
    for name, saved in patch.packed.items():
        before, after = (each.get_submodule(name).weight.nbytes for each in (dense, model))
        assert saved == before - after > 0.2 * before
    assert str(patch).splitlines()[-2:] == [
        f"It packed 7 weights, which saves {sum(patch.packed.values()) / 1000:.1f}kB",
        "  1 dense, as its weight is tied to model.embed_tokens.weight (lm_head): "
        "11.7% of the weights",
    ]
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert f"{LAYERS}/{LAYERS}" in capsys.readouterr().err


def test_each_dense_weight_is_freed_before_the_next_is_packed(monkeypatch):
    model = wide()
    held = list(model.parameters())  # as a trainer that sends new weights does
    layers = [module for module in model.modules() if isinstance(module, nn.Linear)]
    storages = [StorageWeakRef(layer.weight.untyped_storage()) for layer in layers]
    freed = []

    def pack(weight, room, own=buffer.pack):
        freed.append(sum(storage.expired() for storage in storages))
        return own(weight, room)

    monkeypatch.setattr(buffer, "pack", pack)
    solgemm.patch(model, force=True, pack=True)
    assert freed == list(range(LAYERS))
    assert all(storage.expired() for storage in storages)
    assert all(old is new for old, new in zip(held, model.parameters(), strict=True))


def test_peak_memory_is_the_model_and_one_layer(cuda):
    torch.cuda.empty_cache()
    layers = (nn.Linear(4096, 4096, False, cuda, torch.bfloat16) for _ in range(4))
    model, one_layer = nn.Sequential(*layers).eval(), 2 * 4096 * 4096
    for layer in model:
        nn.init.normal_(layer.weight)

    def growth(step):
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        result = step()
        return result, torch.cuda.max_memory_allocated() - before

    reserved = torch.cuda.memory_reserved()
    patch, peak = growth(lambda: solgemm.patch(model, force=True, pack=True))
    assert peak <= one_layer
    assert sum(patch.packed.values()) > 0.24 * 4 * one_layer
    # It is the GPU's again, but for the allocator's rounding to 2 MiB.
    assert reserved - torch.cuda.memory_reserved() >= sum(patch.packed.values()) - 5 * 2**21
    for step in (model.state_dict, lambda: pickle.dumps(model)):
        assert growth(step)[1] <= one_layer


def test_a_model_packed_on_the_cpu_moves_to_a_gpu(cuda):
    model, _, dense = pair()
    model.to(cuda)
    assert len(packed_names(model)) == LAYERS
    assert torch.equal(logits(model), logits(dense.to(cuda)))


def test_by_default_only_what_a_tuned_kernel_reads_is_packed(device):
    model = wide(vocab_size=8192).to(device)
    solgemm.patch(model, force=True)
    tuned = solgemm.supports(solgemm.pack(model.lm_head.weight))
    patch = solgemm.patch(model, pack=True)
    assert len(packed_names(model)) == len(patch.packed) == (1 if tuned else 0)
    assert tuned or "force=True" in patch.dense["lm_head"]


@pytest.mark.parametrize(
    ("rows", "columns", "gains"), [(512, 896, False), (4096, 256, True), (16, 2048, True)]
)
def test_by_default_a_weight_too_small_to_gain_stays_dense(monkeypatch, rows, columns, gains):
    monkeypatch.setattr(packing, "supports", lambda weight: True)
    layer = nn.Linear(columns, rows, dtype=torch.bfloat16).eval()
    solgemm.patch(layer, force=True)
    patch = solgemm.patch(layer, pack=True)
    assert bool(patch.packed) == gains
    assert ("so small that decoding would be slower packed" in str(patch)) != gains
    assert gains or solgemm.patch(layer, force=True, pack=True).packed


def optimise(model):
    return torch.optim.SGD(model.parameters())


def share_rows(model):
    model.rows = nn.Buffer(model.get_submodule(Q).weight.detach()[5:9])


def share_layer(model):
    model.other = nn.Linear(128, 128)
    model.other.weight = model.get_submodule(Q).weight


DENSE = {
    "training mode": (lambda model: model.train(), "being trained"),
    "a gradient": (lambda model: model(TOKENS).logits.sum().backward(), "being trained"),
    "an optimiser": (optimise, "being trained"),
    "a gradient hook": (lambda m: m.get_submodule(Q).weight.register_hook(abs), "being trained"),
    "float16": (lambda model: model.half(), "float16, and only bfloat16 packs"),
    "float32": (lambda model: model.float(), "float32, and only bfloat16 packs"),
    "shared rows": (share_rows, "tied to rows"),
    "a shared parameter": (share_layer, "tied to other.weight"),
    "random bits": (
        lambda m: m.get_submodule(Q).weight.data.copy_(any_bits(128, 128)).dim(),
        "smaller",
    ),
    "a state_dict": (lambda model: model.state_dict(), "view of its weight is kept elsewhere"),
    "shared memory": (lambda model: model.share_memory(), "shared with other processes"),
}


@pytest.mark.parametrize("case", DENSE)
def test_a_weight_stays_dense_with_the_reason(case):
    model, (prepare, reason) = wide(), DENSE[case]
    _kept = prepare(model)
    patch = solgemm.patch(model, force=True, pack=True)
    assert reason in patch.dense[Q]
    assert Q not in packed_names(model) | patch.packed.keys()


def test_a_frozen_weight_packs_in_training_mode():
    model = wide().train().requires_grad_(False)
    assert len(solgemm.patch(model, force=True, pack=True).packed) == LAYERS
    assert not any(parameter.requires_grad for parameter in model.parameters())


@pytest.mark.parametrize(("odd", "other"), [("gate_proj", "up_proj"), ("up_proj", "gate_proj")])
def test_gate_and_up_are_packed_together_or_not_at_all(odd, other):
    model = wide()
    model.get_submodule(f"{MLP}.{odd}").weight.data.copy_(any_bits(192, 128))
    patch = solgemm.patch(model, force=True, pack=True)
    assert patch.dense == {
        f"{MLP}.{odd}": "its weight would be no smaller",
        f"{MLP}.{other}": "it is fused with a weight that stays dense",
    }
    assert packed_names(model) == patch.packed.keys()
    assert library_calls(model)["swiglu"] == 1


def test_weights_that_are_in_use_elsewhere_still_pack():
    model = wide()
    model.lm_head.weight.marked = True
    twin, graph, weak = copy.deepcopy(model), model(TOKENS), weakref.ref(model.lm_head.weight)
    patch = solgemm.patch(model, force=True, pack=True)
    assert len(packed_names(model)) == LAYERS
    assert model.lm_head.weight is weak()
    for output in (graph, twin(TOKENS)):
        output.logits.sum().backward()
    assert torch.equal(model.lm_head.weight.grad, twin.lm_head.weight.grad)
    assert model.lm_head.weight.marked
    patch.undo()
    assert vars(model.lm_head.weight).keys() <= {"marked", "_is_hf_initialized"}
    assert model.lm_head.weight.marked


def test_a_model_packed_under_inference_mode_is_usable_outside_it():
    model = wide()
    with torch.inference_mode():
        solgemm.patch(model, force=True, pack=True)
    model.load_state_dict(wide().state_dict())
    model(TOKENS).logits.sum().backward()
    assert model.model.embed_tokens.weight.grad.any()


@pytest.mark.parametrize("error", [torch.OutOfMemoryError, KeyboardInterrupt])
def test_a_failure_leaves_the_model_as_it_was(monkeypatch, error):
    model, calls = wide(), iter(range(3))
    expected = copy.deepcopy(model.state_dict())

    def pack(weight, room, own=buffer.pack):
        if next(calls, None) is None:
            raise error
        return own(weight, room)

    monkeypatch.setattr(buffer, "pack", pack)
    with pytest.raises(error):
        solgemm.patch(model, force=True, pack=True)
    assert (packed_names(model), library_calls(model)) == (set(), {})
    assert_same_weights(model.state_dict(), expected)


def test_undo_goes_on_after_memory_ran_out(monkeypatch):
    (model, patch, dense), calls = pair(), iter(range(2))

    def unpack(*arguments, own=buffer.unpack):
        if next(calls, None) is None:
            raise torch.OutOfMemoryError
        return own(*arguments)

    with monkeypatch.context() as scarce:
        scarce.setattr(buffer, "unpack", unpack)
        with pytest.raises(torch.OutOfMemoryError):
            patch.undo()
    assert len(packed_names(model)) == LAYERS - 2
    assert torch.equal(logits(model), logits(dense))
    patch.undo()
    assert (packed_names(model), library_calls(model)) == (set(), {})


def test_a_second_patch_packs_and_either_undo_unpacks():
    model = wide()
    first = solgemm.patch(model, force=True)
    solgemm.patch(model, force=True, pack=True).undo()
    assert (packed_names(model), library_calls(model).total()) == (set(), 7)
    assert len(solgemm.patch(model, force=True, pack=True).packed) == LAYERS
    solgemm.patch(model, force=True, pack=True).undo()
    assert len(packed_names(model)) == LAYERS
    first.undo()
    assert packed_names(model) == set()


def test_what_is_saved_is_ordinary(device, tmp_path):
    model, _, dense = pair(device)
    assert_same_weights(model.state_dict(), dense.state_dict())
    for name, each in (("packed", model), ("dense", dense)):
        each.save_pretrained(tmp_path / name)
    packed, expected = (
        {file.name: file.read_bytes() for file in (tmp_path / name).iterdir()}
        for name in ("packed", "dense")
    )
    assert packed == expected

    file = io.BytesIO()
    torch.save(model, file)
    assert b"PackedWeight" not in file.getvalue()
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert packed_names(loaded) == set()
    assert torch.equal(logits(loaded), logits(dense))
    assert len(packed_names(model)) == LAYERS


def test_a_model_from_from_pretrained_packs(tmp_path):
    wide().save_pretrained(tmp_path)
    model = transformers.AutoModelForCausalLM.from_pretrained(tmp_path)
    assert len(solgemm.patch(model, force=True, pack=True).packed) == LAYERS


def test_a_deep_copy_is_packed_and_apart():
    model, _, dense = pair()
    other = copy.deepcopy(model)
    model.load_state_dict(wide().state_dict())
    assert len(packed_names(other)) == LAYERS
    assert torch.equal(logits(other), logits(dense))


def copy_each(model, weights):
    for name, parameter in model.named_parameters():
        parameter.data.copy_(weights[name])


@torch.no_grad()
def average(model, weights):
    for name, parameter in model.named_parameters():
        parameter.mul_(0.5).add_(weights[name], alpha=0.5)


UPDATES = {
    "load_state_dict": lambda model, weights: model.load_state_dict(weights),
    "assign": lambda model, weights: model.load_state_dict(weights, assign=True),
    "copy_": copy_each,
    "arithmetic": average,
}


@pytest.mark.parametrize("update", UPDATES)
def test_new_weights_are_packed(device, update):
    model, patch, dense = pair(device)
    before, weights = logits(model), wide().to(device).state_dict()
    for each in (model, dense):
        UPDATES[update](each, copy.deepcopy(weights))
    assert torch.equal(logits(model), logits(dense))
    assert len(packed_names(model)) == LAYERS
    assert not torch.equal(logits(model), before)
    patch.undo()
    assert_same_weights(model.state_dict(), dense.state_dict())


@pytest.mark.parametrize("cast", [nn.Module.half, nn.Module.float])
def test_a_cast_unpacks(cast):
    model, patch, dense = pair()
    weight = model.lm_head.weight
    assert torch.equal(logits(cast(model)), logits(cast(dense)))
    assert model.lm_head.weight is weight
    patch.undo()
    assert {p.dtype for p in model.parameters()} == {dense.dtype}


def test_a_model_moves_while_a_graph_holds_its_weights(device):
    model, _, dense = pair()
    _graph, weight = model(TOKENS), model.lm_head.weight
    model._apply(torch.clone)  # as a move does, where there is but one device
    assert torch.equal(logits(model.to(device)), logits(dense.to(device)))
    assert model.lm_head.weight is weight
    assert len(packed_names(model)) == LAYERS


def test_undo_never_takes_a_weight_from_its_optimiser():
    model, patch, _ = pair()
    optimiser, graph = optimise(model), model(TOKENS)
    patch.undo()
    graph.logits.sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())
    assert packed_names(model) == set()
    assert list(map(id, model.parameters())) == list(map(id, optimiser.param_groups[0]["params"]))


def train(model, steps=2):
    optimiser = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], lr=0.01)
    tokens, losses = TOKENS.to(model.device), []
    for _ in range(steps):
        optimiser.zero_grad()
        losses.append(model.train()(tokens, labels=tokens).loss)
        losses[-1].backward()
        optimiser.step()
    assert losses[-1] < losses[0]


def test_training_after_packing_is_not_frozen():
    model, _, dense = pair()
    before = model.state_dict()[f"{Q}.weight"].clone()
    for each in (model, dense):
        train(each)
    assert not torch.equal(model.state_dict()[f"{Q}.weight"], before)
    assert_same_weights(model.state_dict(), dense.state_dict())


@pytest.mark.parametrize("targets", [["q_proj", "v_proj"], "all-linear"])
def test_lora_trains_on_a_packed_base_and_merges(device, targets):
    results = []
    for base in pair(device, attn_implementation="eager")[::2]:
        torch.manual_seed(1)
        model = peft.get_peft_model(base, peft.LoraConfig(target_modules=targets))
        train(model)
        results.append((len(packed_names(model)), logits(model), logits(model.merge_and_unload())))
    (count, *actual), (_, *expected) = results
    assert count == LAYERS
    assert all(map(torch.equal, actual, expected))


def test_a_compiled_model_reads_packed_weights_and_their_updates(device):
    backend = "inductor" if device == "cpu" else "aot_eager"  # Inductor starts slowly on a GPU
    model, _, dense = pair(device)
    mlp, x = model.get_submodule(MLP), torch.randn(3, 128).to(device, torch.bfloat16)
    compiled = torch.compile(mlp, fullgraph=True, backend=backend)
    for _ in range(2):
        with torch.no_grad():
            assert torch.equal(compiled(x), dense.get_submodule(MLP)(x))
        weights = wide().state_dict()
        for each in (model, dense):
            each.load_state_dict(weights)


def test_a_compiled_model_can_move_and_be_undone(device):
    model, patch, dense = pair(device, attn_implementation="eager")
    assert torch.equal(logits(torch.compile(model, fullgraph=True, backend="eager")), logits(dense))
    model.to(device).cpu()
    assert torch.equal(logits(model), logits(dense.cpu()))
    patch.undo()
    assert_same_weights(model.state_dict(), dense.state_dict())
