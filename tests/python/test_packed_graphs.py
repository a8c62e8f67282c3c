"""A CUDA graph never reads a stale or freed buffer."""

import gc
import random

import pytest
import torch
from models import MLP, packed_names, pair, wide
from reference import randn, same_bits
from torch.multiprocessing.reductions import StorageWeakRef
from writes import STEPS, Subject

import solgemm
from solgemm._weights.tensor import is_packed

# These leave a dense weight's graph reading freed memory, or a weight that the model no longer has.
REPLACING = {
    *("assign_a_state_dict_and_keep_it", "swap_tensors", "deep_copy", "replace_the_parameter"),
    *("swap_data_with_an_average", "parametrise_and_remove", "replace_it_and_copy_its_attributes"),
}


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


def normal(rows, zeros=0.0):
    values = randn(rows, 1024, device="cuda", dtype=torch.bfloat16)
    return values.masked_fill(torch.rand_like(values) < zeros, 0)


def captured(function):
    """Returns a function that replays the graph and gives its result."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = function()

    def replay():
        graph.replay()
        return result

    return replay


def fill_freed_memory():
    sizes = [2**power for power in range(9, 21)] * 8
    return [torch.full((size,), 77, dtype=torch.uint8, device="cuda") for size in sizes]


@pytest.mark.parametrize("zeros", [0, 0.05, 0.5])
@pytest.mark.parametrize("read", [lambda w: w, torch.clone, lambda w: w[8:], solgemm.unpack])
def test_a_graph_sees_any_new_values(cuda, read, zeros):
    x, packed = normal(5), solgemm.pack(normal(256))
    replay = captured(lambda: solgemm.linear(x, read(packed), constant_weights=False))
    for new in (normal(256, zeros), normal(256, zeros * 1.5), normal(256)):
        packed.copy_(new)
        _others = fill_freed_memory()
        assert same_bits(replay(), solgemm.linear(x, read(solgemm.pack(new))))
        assert is_packed(packed)


def test_a_captured_write_touches_nothing_else(cuda):
    x, source, target = normal(5), solgemm.pack(normal(256)), solgemm.pack(normal(256))
    read, write = (
        captured(lambda: solgemm.linear(x, target)),
        captured(lambda: target.copy_(source)),
    )
    for zeros in (0.05, 0.1):
        target.copy_(normal(256, zeros))
        source.copy_(new := normal(256, zeros))
        others = fill_freed_memory()
        write()
        assert same_bits(solgemm.unpack(target), new)
        assert same_bits(read(), solgemm.linear(x, new))
        assert all((other == 77).all() for other in others)


def test_a_captured_write_keeps_the_rest_of_the_weight(cuda):
    dense = normal(256)
    packed = solgemm.pack(dense)
    write = captured(lambda: packed[:8].mul_(2))
    assert same_bits(solgemm.unpack(packed), dense)
    write(), write()
    dense[:8] *= 4
    assert same_bits(solgemm.unpack(packed), dense)


@pytest.mark.parametrize("seed", range(20))
def test_a_graph_follows_random_sequences_of_steps(cuda, seed):
    choices, x = random.Random(seed), randn(3, 128, device=cuda, dtype=torch.bfloat16)
    subjects = [Subject(model.get_submodule(MLP), "gate_proj") for model in pair(cuda)[::2]]
    replay = captured(lambda: subjects[0].model(x))
    for index in range(8):
        step = choices.choice(sorted(STEPS.keys() - REPLACING))
        print(step)
        for subject in subjects:
            subject.seed = index
            if step.startswith(("assign", "set_to", "to_a", "cast", "move", "prune")):
                subject.aliases.clear()  # a graph stays with memory that a view still keeps
            STEPS[step](subject)
            STEPS["write_through_what_was_kept"](subject)
        _others = fill_freed_memory()
        assert same_bits(replay(), subjects[1].model(x))


def test_a_graph_stays_with_data_that_is_kept(cuda):
    x, old = normal(5), normal(256)
    weight = torch.nn.Parameter(solgemm.pack(old))
    replay = captured(lambda: solgemm.linear(x, weight))
    kept, weight.data = weight.data, -old
    assert same_bits(replay(), solgemm.linear(x, old))
    del kept
    assert same_bits(replay(), solgemm.linear(x, -old))
    assert is_packed(weight)


def test_a_graph_of_a_weight_that_changed_its_type_says_so(cuda):
    model, x = pair(cuda)[0].get_submodule(MLP), randn(3, 128, device=cuda, dtype=torch.bfloat16)
    replay = captured(lambda: model(x))
    model.float()
    with pytest.raises(RuntimeError, match=r"now torch\.float32 .* capture the graph again"):
        replay()


@pytest.mark.parametrize("captured_when_packed", [False, True])
def test_graphs_outlive_packing_and_undo(cuda, captured_when_packed):
    model, x = wide().to(cuda), randn(3, 128, device=cuda, dtype=torch.bfloat16)
    mlp = model.get_submodule(MLP)
    solgemm.patch(model, force=True)
    replay = None if captured_when_packed else captured(lambda: mlp(x))
    patch = solgemm.patch(model, force=True, pack=True)
    assert len(packed_names(mlp)) == 3
    replay = replay or captured(lambda: mlp(x))
    for step in (lambda: None, patch.undo):
        step()
        model.load_state_dict(wide().state_dict())
        _others = fill_freed_memory()
        assert same_bits(replay(), mlp(x))


def test_a_buffer_lives_exactly_as_long_as_its_graph(cuda):
    x, dense = normal(5), normal(256)
    weights = [solgemm.pack(dense)]
    storage = StorageWeakRef(weights[0]._buffer.untyped_storage())
    replay = captured(lambda: solgemm.linear(x, weights.pop()))
    _others = fill_freed_memory()
    assert same_bits(replay(), solgemm.linear(x, dense))
    del replay
    gc.collect()
    assert storage.expired()


def test_inductors_own_graphs_see_new_values(cuda):
    x, weight = normal(5), torch.nn.Parameter(solgemm.pack(normal(256)), requires_grad=False)
    compiled = torch.compile(lambda x: solgemm.linear(x, weight), mode="reduce-overhead")
    for zeros in (0, 0, 0, 0.05, 0.5, 0):
        weight.copy_(new := normal(256, zeros))
        assert same_bits(compiled(x), solgemm.linear(x, new))
