"""Packed weights: every bit comes back, and they behave as the dense tensor would."""

import copy
import io
import pickle
from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from reference import GATES, randn, same_bits
from torch import nn
from torch._dynamo.testing import CompileCounterWithBackend

import solgemm
from solgemm._weights.memory import Memory
from solgemm._weights.tensor import PackedWeight, is_packed

K, N = 136, 72
normal = partial(randn, dtype=torch.bfloat16)
some_examples = settings(
    max_examples=40,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)


def scattered(*shape, device="cpu"):
    """Finite weights whose exponents lie so far apart that most are exceptions."""
    return (torch.randn(shape) * 2.0 ** torch.randint(-100, 4, shape)).to(device, torch.bfloat16)


@st.composite
def weights(draw):
    """Any size, with exceptions from none to all, and bunched in rows and columns."""
    rows, columns = draw(st.integers(0, 70)), draw(st.integers(0, 200))
    columns -= columns % draw(st.sampled_from([1, 8]))
    torch.manual_seed(draw(st.integers(0, 1000)))
    shares = st.sampled_from([0, 0.001, 0.05, 0.5, 1])
    odd = torch.rand(rows, columns) < draw(shares)
    odd |= (torch.rand(rows, 1) < draw(shares) / 4) | (torch.rand(columns) < draw(shares) / 4)
    return torch.where(odd, scattered(rows, columns), normal(rows, columns))


@pytest.fixture
def weight(device):
    return normal(N, K, device=device)


@pytest.fixture
def x(device):
    return normal(5, K, device=device)


@pytest.mark.parametrize("shuffled", [False, True])
@pytest.mark.parametrize("rows", [1, 256, 65536])
def test_every_bit_pattern_comes_back(device, rows, shuffled):
    patterns = torch.randperm(65536) if shuffled else torch.arange(65536)
    weight = patterns.to(device, torch.int16).view(torch.bfloat16).view(rows, -1)
    assert same_bits(solgemm.unpack(solgemm.pack(weight)), weight)


@some_examples
@given(dense=weights(), m=st.integers(0, 40))
def test_any_weights_come_back_and_give_the_dense_bits(device, dense, m):
    weight = dense.to(device)
    packed, (n, k) = solgemm.pack(weight), weight.shape
    assert same_bits(solgemm.unpack(packed), weight)
    x, bias, up = normal(m, k, device=device), normal(n, device=device), weight.flip(0)
    for out_dtype in (None, torch.float32):
        results = (solgemm.linear(x, w, bias, out_dtype=out_dtype) for w in (packed, weight))
        assert same_bits(*results)
    for function, _ in GATES.values():
        expected = function(x, weight, up)
        assert same_bits(function(x, packed, solgemm.pack(up)), expected)
        assert same_bits(function(x, solgemm.pack(torch.cat((weight, up)))), expected)


def test_packed_weights_in_every_other_form_of_call(x, weight):
    packed, bias = solgemm.pack(weight), weight[:, 0]
    expected = solgemm.linear(x, weight, bias)
    assert same_bits(F.linear(x, packed, bias), expected)
    assert same_bits(solgemm.linear(x, packed, bias, out=torch.empty_like(expected)), expected)
    assert same_bits(solgemm.linear(x.T.contiguous().T, packed, bias), expected)
    assert same_bits(
        solgemm.linear(x, packed[8:], bias[8:]), solgemm.linear(x, weight[8:], bias[8:])
    )
    for pair in ((packed, weight), (weight, packed)):
        assert same_bits(solgemm.swiglu(x, *pair), solgemm.swiglu(x, weight, weight))
    with torch.autocast(x.device.type, torch.bfloat16):
        assert same_bits(solgemm.linear(x.float(), packed, bias), expected)
    with torch.inference_mode():
        assert same_bits(torch.ops.solgemm.linear(x, packed, bias), expected)


def test_any_layout_is_packed(weight):
    for view in (weight.T, weight[:, 1:-2], weight[::2], weight[0].expand(3, K)):
        assert same_bits(solgemm.unpack(solgemm.pack(view)), view.contiguous())


KNOWN_SIZE = "a known miss, whose figures are in docs/packed.md"


@pytest.mark.parametrize("shape", [(192, 576), (1536, 576), (576, 1536)])
@pytest.mark.parametrize(
    "zeros",
    [0.0001, pytest.param(0.0004, marks=pytest.mark.xfail(strict=True, reason=KNOWN_SIZE))],
)
def test_a_small_models_layers_take_at_most_12_1_bits(shape, zeros):
    weight = normal(*shape)
    weight[torch.rand(shape) < zeros] = 0
    assert 12 <= solgemm.pack(weight).nbytes * 8 / weight.numel() <= 12.1


@pytest.mark.parametrize(
    ("weight", "error", "message"),
    [
        (randn(N, K), RuntimeError, "(?i)f(p|loat)?16.*bits"),
        (randn(N, K).float(), RuntimeError, "weight has dtype float32; expected bfloat16"),
        (normal(N, K).to_sparse(), RuntimeError, "weight has layout torch.sparse_coo"),
        (normal(K), RuntimeError, r"weight has shape \[136\]"),
        (normal(N, K, device="meta"), RuntimeError, "weight is on meta"),
        ([1.0], TypeError, "weight is a list"),
    ],
)
def test_pack_says_why_it_refuses(weight, error, message):
    with pytest.raises(error, match=message):
        solgemm.pack(weight)


def test_a_call_names_the_bad_argument(x, weight):
    packed = solgemm.pack(weight)
    with pytest.raises(RuntimeError, match=r"x has shape \[5, 128\].*weight's \[72, 136\]"):
        solgemm.linear(x[:, 8:], packed)
    with pytest.raises(RuntimeError, match="x has dtype float16; expected bfloat16"):
        solgemm.linear(x.half(), packed)
    with pytest.raises(RuntimeError, match=r"up_weight has shape \[64, 136\]"):
        solgemm.swiglu(x, packed, solgemm.pack(weight[8:]))
    with pytest.raises(RuntimeError, match=r"weight has shape .*an even number of rows"):
        solgemm.swiglu(x, solgemm.pack(weight[1:]))
    with pytest.raises(TypeError, match="packed is a Tensor"):
        solgemm.unpack(weight)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda buffer: buffer[:1024], "bytes"),
        (lambda buffer: buffer[::2], "expected contiguous bytes"),
        (lambda buffer: buffer[1:], "aligned"),
    ],
)
def test_a_wrong_buffer_is_refused(x, weight, spoil, message):
    wrong = PackedWeight._over(Memory(spoil(solgemm.pack(weight)._buffer), (N, K)))
    for use in (solgemm.unpack, partial(solgemm.linear, x)):
        with pytest.raises(RuntimeError, match=message):
            use(wrong)


def test_a_buffer_of_another_type_is_refused():
    wrong = solgemm.pack(normal(N, K))._buffer.char()
    message = r"has dtype .*; expected uint8"
    with pytest.raises(RuntimeError, match=message):
        torch.ops.solgemm._unpack(wrong, (N, K), None)
    with pytest.raises(RuntimeError, match=message):
        torch.ops.solgemm._product(normal(5, K), wrong, None, None, packed_shape=(N, K))


READS = {
    "sum": lambda w: w.float().sum(1),
    "transpose": lambda w: w.T * 2,
    "slices": lambda w: w[3:][::2, 5] + 0,
    "chunks": lambda w: torch.cat(w.chunk(3)[::-1]),
    "reshape": lambda w: w.T.reshape(-1),
    "bits": lambda w: w.view(torch.int32)[1:] + 0,
    "rows": lambda w: F.embedding(torch.tensor([3, 1], device=w.device), w),
    "list": lambda w: torch.tensor(w[2].tolist()),
    "text": lambda w: torch.tensor(float(f"{w[2, 3]:.2f}")),
    "half": lambda w: w.half(),
    "zeros": torch.zeros_like,
}


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("read", READS)
def test_any_other_operation_reads_the_dense_values(weight, read, mode):
    packed = solgemm.pack(weight)
    with mode():
        assert same_bits(READS[read](packed), READS[read](weight))


def add_to_data(weight, new):
    weight.data += new


WRITES = {
    "copy_": lambda w, new: w.copy_(new),
    "copy_ of packed": lambda w, new: w.copy_(solgemm.pack(new)),
    "add_": lambda w, new: w.add_(new, alpha=0.5),
    "data.copy_": lambda w, new: w.data.copy_(new),
    "data +=": add_to_data,
    "slice": lambda w, new: w.__setitem__(slice(3, 40), new[3:40]),
    "mask": lambda w, new: w.__setitem__(new > 0, 0),
    "view": lambda w, new: w.T[5:].copy_(new.T[5:]),
    "flat bits": lambda w, new: (
        w.view(-1).view(torch.int16)[7:].copy_(new.view(torch.int16).flatten()[7:])
    ),
    "out": lambda w, new: torch.mul(new, 2, out=w),
    "foreach": lambda w, new: torch._foreach_add_(list(w.chunk(2)), list(new.chunk(2))),
}


@pytest.mark.parametrize("values", [normal, scattered])
@pytest.mark.parametrize("write", WRITES)
def test_a_write_repacks_and_reaches_every_view(x, weight, write, values):
    packed, new = solgemm.pack(weight), values(N, K, device=x.device)
    alias, row = packed.detach(), packed[5]
    WRITES[write](packed, new)
    WRITES[write](weight, new)
    assert same_bits(solgemm.unpack(packed), weight)
    assert same_bits(solgemm.unpack(row), weight[5])
    assert same_bits(solgemm.linear(x, alias), solgemm.linear(x, weight))


def test_a_write_that_fails_changes_nothing():
    weight = normal(N, K)
    packed = solgemm.pack(weight)
    with pytest.raises(RuntimeError, match="must match"):
        packed.copy_(normal(N, K + 1))
    assert same_bits(solgemm.unpack(packed), weight)


def test_values_with_more_exceptions_spill_and_every_copy_has_them(device):
    x, weight = (normal(rows, 256, device=device) for rows in (5, N))
    packed, new = solgemm.pack(weight), weight.masked_fill(torch.rand_like(weight) < 0.03, 0)
    size, address = packed.nbytes, packed._buffer.data_ptr()
    packed.copy_(new)
    assert (is_packed(packed), packed._buffer.data_ptr()) == (True, address)
    assert size < packed.nbytes < weight.nbytes
    copies = packed.clone(), packed.to("cpu", copy=True), copy.deepcopy(packed)
    assert same_bits(solgemm.linear(x, packed), solgemm.linear(x, new))
    packed.copy_(weight)
    assert packed.nbytes == size
    _in_the_spills_place = [torch.full_like(packed._buffer[:2400], 255) for _ in range(9)]
    for each in copies:
        assert is_packed(each)
        assert same_bits(solgemm.unpack(each).cpu(), new.cpu())


def test_values_that_would_be_no_smaller_are_held_dense(x, weight):
    packed, new = solgemm.pack(weight), scattered(N, K, device=x.device)
    packed.copy_(new)
    assert same_bits(solgemm.linear(x, packed), solgemm.linear(x, new))
    assert packed.nbytes == new.nbytes


def test_data_can_be_swapped_out_and_back(x, weight):
    parameter = nn.Parameter(solgemm.pack(weight))
    kept, parameter.data = parameter.data, -weight
    assert same_bits(solgemm.linear(x, parameter), solgemm.linear(x, -weight))
    parameter.data = kept
    assert same_bits(solgemm.unpack(parameter), weight)


def packed_layer(weight):
    layer = nn.Linear(K, N, bias=False, device="meta")
    layer.weight = nn.Parameter(solgemm.pack(weight), requires_grad=False)
    return layer


def test_a_layer_stays_packed_until_its_type_changes(device, x, weight):
    layer = copy.deepcopy(packed_layer(weight.cpu())).to(device).bfloat16()
    assert isinstance(layer.weight, PackedWeight)
    assert isinstance(layer.weight, nn.Parameter)
    assert same_bits(layer(x), solgemm.linear(x, weight))
    layer.load_state_dict({"weight": -weight})
    assert same_bits(solgemm.unpack(layer.cpu().weight), -weight.cpu())
    assert type(layer.float().weight) is nn.Parameter
    assert same_bits(layer.weight.data, -weight.float().cpu())


def test_a_copy_has_a_buffer_of_its_own(weight):
    packed = solgemm.pack(weight)
    for duplicate in (packed.clone(), copy.deepcopy(packed), solgemm.pack(packed)):
        assert isinstance(duplicate.zero_(), PackedWeight)
    assert same_bits(solgemm.unpack(packed), weight)


def test_only_dense_weights_are_stored(weight):
    layer, file = packed_layer(weight), io.BytesIO()
    torch.save(layer.state_dict(), file)
    assert b"solgemm" not in file.getvalue()
    stored = torch.load(io.BytesIO(file.getvalue()), weights_only=True)["weight"]
    unpickled = pickle.loads(pickle.dumps(layer)).weight
    assert (type(stored), type(unpickled)) == (torch.Tensor, nn.Parameter)
    assert same_bits(stored, weight)
    assert same_bits(unpickled.data, weight)


def mlp(x, gate_up, down):
    return solgemm.linear(solgemm.swiglu(x, gate_up), down, out_dtype=torch.float32)


@pytest.mark.parametrize("compiled", [False, True])
def test_x_gets_the_dense_gradient_and_no_dense_copy_is_kept(x, weight, compiled):
    dense = weight, normal(200, N // 2, device=x.device)
    function = torch.compile(mlp, fullgraph=True, backend="aot_eager") if compiled else mlp
    saved = []

    def note(tensor):
        saved.append(tensor)
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        actual = function(x.requires_grad_(), *map(solgemm.pack, dense))
    expected = mlp(x, *dense)
    assert same_bits(actual, expected)
    assert same_bits(*(torch.autograd.grad(y.sum(), x)[0] for y in (actual, expected)))
    plain = [t for t in saved if not isinstance(t, PackedWeight) and t.dtype is torch.bfloat16]
    assert [t.shape for t in plain] == [(5, N // 2)] * 2


def test_an_optimiser_trains_a_packed_weight(x, weight):
    parameters = nn.Parameter(solgemm.pack(weight)), nn.Parameter(weight)
    for parameter in parameters:
        optimiser = torch.optim.AdamW([parameter], lr=0.1, foreach=False)
        for _ in range(2):
            solgemm.swiglu(x, parameter).sum().backward()
            optimiser.step()
    assert same_bits(solgemm.unpack(parameters[0]), parameters[1].data)


def test_forward_mode_and_torch_func(x, weight):
    def derivatives(weight):
        function = partial(solgemm.swiglu, weight=weight)
        gradient = torch.func.vmap(torch.func.grad(lambda x: function(x).sum()))(x)
        return torch.func.jvp(function, (x,), (x,))[1], gradient

    assert all(map(same_bits, derivatives(solgemm.pack(weight)), derivatives(weight)))


def test_one_compiled_graph_serves_every_m_and_sees_updates(device, weight):
    dense = weight, normal(200, N // 2, device=device)
    packed = [nn.Parameter(solgemm.pack(matrix), requires_grad=False) for matrix in dense]
    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(mlp, fullgraph=True, dynamic=True, backend=counter)
    for m in (3, 17, 130):
        x = normal(m, K, device=device)
        assert same_bits(compiled(x, *packed), mlp(x, *dense))
        packed[0].neg_()
        weight.neg_()
    assert counter.frame_count == 1


def test_a_layer_compiles_and_exports(x, weight):
    layer, expected = packed_layer(weight), solgemm.linear(x, weight)
    assert same_bits(torch.compile(layer, fullgraph=True, backend="aot_eager")(x), expected)
    assert same_bits(torch.export.export(layer, (x,)).module()(x), expected)


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiled_updates_take_any_values(weight, backend):
    def update(w, first, second):
        w.mul_(first)
        between = w + 0
        w[8:].mul_(second[8:])
        return between

    packed, compiled = solgemm.pack(weight), torch.compile(update, fullgraph=True, backend=backend)
    for _ in range(3):
        factors = [2.0 ** torch.randint_like(weight, -20, 20) for _ in range(2)]
        assert same_bits(compiled(packed, *factors), update(weight, *factors))
        assert same_bits(solgemm.unpack(packed), weight)
    assert is_packed(packed)


def test_compiled_code_on_disk_is_not_reused_for_a_buffer_of_another_size(x, weight):
    sparse = weight * (torch.rand_like(weight) < 0.9)
    assert solgemm.pack(sparse).nbytes != solgemm.pack(weight).nbytes
    for values in (weight, sparse):
        torch.compiler.reset()  # as in a new process
        compiled = torch.compile(packed_layer(values), fullgraph=True)
        with torch.no_grad():
            assert same_bits(compiled(x), solgemm.linear(x, values))


def test_a_compiled_graph_follows_a_weight_that_becomes_dense(x, weight):
    layer = packed_layer(weight)
    compiled = torch.compile(layer, fullgraph=True, backend="aot_eager")
    assert same_bits(compiled(x), solgemm.linear(x, weight))
    assert is_packed(layer.weight)
    alias = torch.from_dlpack(layer.weight)
    for _ in range(2):
        alias.neg_()
        assert same_bits(compiled(x), solgemm.linear(x, weight.neg_()))


@pytest.mark.filterwarnings("ignore:The given buffer is not writable")
@pytest.mark.parametrize("trained", [False, True])
def test_a_decomposed_program_stores_dense_weights(x, weight, trained):
    layer, file = packed_layer(weight).requires_grad_(trained), io.BytesIO()
    torch.export.save(torch.export.export(layer, (x,)).run_decompositions(), file)
    program = torch.export.load(io.BytesIO(file.getvalue()))
    assert {stored.dtype for stored in program.state_dict.values()} == {torch.bfloat16}
    torch.testing.assert_close(program.module()(x), solgemm.linear(x, weight))
