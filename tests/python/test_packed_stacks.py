"""Packed weights of three dimensions."""

import copy
import io

import pytest
import torch
from reference import randn, same_bits

import solgemm
from solgemm._native import operators
from solgemm._weights.tensor import is_packed

SHAPE = (6, 40, 256)


@pytest.fixture
def stack(device):
    return randn(*SHAPE, device=device, dtype=torch.bfloat16)


def any_bits(like):
    return torch.randint_like(like, -(2**15), 2**15, dtype=torch.int16).view(torch.bfloat16)


def test_keeps_every_bit(stack):
    stack[2] = any_bits(stack[2])
    for dense in (
        stack,
        stack[:1],
        stack[::2, 3:, 1:],
        stack.mT,
        stack[:, :0],
        stack[0].expand(SHAPE),
    ):
        packed = solgemm.pack(dense)
        assert packed.shape == dense.shape
        assert same_bits(solgemm.unpack(packed), dense.contiguous())


def test_trained_experts_take_12_bits(device):
    packed = solgemm.pack(randn(8, 1024, 512, device=device, dtype=torch.bfloat16))
    assert 8 * packed.nbytes / packed.numel() <= 12.1


def test_other_shapes_are_refused(stack):
    for dense in (stack[None], stack[:0]):
        with pytest.raises(RuntimeError, match="or a stack of one or more"):
            solgemm.pack(dense)
    with pytest.raises(RuntimeError, match=r"weight has shape \[6, 40, 256\]"):
        solgemm.linear(stack[0], solgemm.pack(stack))


def test_only_hopper_has_a_tuned_kernel_for_stacks(tuned_kernel):
    stack = torch.empty(SHAPE, device="cuda", dtype=torch.bfloat16)
    assert (
        solgemm.supports(stack)
        == solgemm.supports(solgemm.pack(stack))
        == (tuned_kernel == "hopper")
    )
    assert not any(map(solgemm.supports, (stack.cpu(), stack.float(), stack[:, :36])))
    assert not any(map(solgemm.supports, (stack.mT, stack[..., 1:9], stack[..., ::2][..., :8])))


# Each reaches so many experts.
STEPS = {
    "assign": (1, lambda w, new: w.__setitem__(3, new[3])),
    "copy a half": (1, lambda w, new: w.data[5].narrow(0, 20, 20).copy_(new[0, :20])),
    "scale a column": (1, lambda w, new: w[0, :, 7].mul_(2)),
    "copy two": (2, lambda w, new: w[1:3].copy_(new[:2])),
    "copy one to the next": (2, lambda w, new: w[4].copy_(w[3])),
    "cross a border": (2, lambda w, new: w.view(-1)[10239:10241].zero_()),
    "write bytes": (1, lambda w, new: w.view(torch.uint8)[2, 1].fill_(7)),
    "read": (1, lambda w, new: new[0].copy_(w[4].T.T)),
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("values", [torch.randn_like, any_bits])
def test_a_step_costs_only_the_experts_that_it_reaches(stack, name, values, monkeypatch):
    reached, step = STEPS[name]
    packed, new = solgemm.pack(stack), values(stack)
    own_new, unpacked, unpack = new.clone(), [], operators._unpack_into

    def watched(buffer, dense, *expert):
        unpacked.append(dense.shape)
        unpack(buffer, dense, *expert)

    monkeypatch.setattr(operators, "_unpack_into", watched)
    step(packed, own_new)
    assert unpacked == [SHAPE[1:]] * reached
    step(stack, new)
    assert is_packed(packed)
    assert same_bits(solgemm.unpack(packed), stack)
    assert same_bits(own_new, new)


def test_an_experts_spill_lasts_until_it_is_rewritten(stack):
    packed = solgemm.pack(stack)
    tame, size = stack.clone(), packed.nbytes
    for expert in (1, 4):
        packed[expert] = stack[expert] = any_bits(stack[expert])
    two_spills = packed.nbytes
    packed[1] = stack[1] = tame[1]
    assert size < packed.nbytes < two_spills
    for other in (packed, packed.clone(), copy.deepcopy(packed), packed.cpu()):
        assert same_bits(solgemm.unpack(other).cpu(), stack.cpu())
    packed.copy_(tame)
    assert packed.nbytes == size


def test_an_expert_is_rewritten_in_a_stack_that_has_spilled(stack):
    packed = solgemm.pack(stack)
    for each in (packed, stack):
        each[:, :, ::64] = 0
        each[2, :, ::2] = 0
        each[3] = 1
    assert is_packed(packed)
    assert same_bits(solgemm.unpack(packed), stack)


def test_a_compiled_write_follows_an_experts_spill(stack):
    packed = solgemm.pack(stack)
    for each in (packed, stack):
        each[2, :, ::2] = 0
        torch.compile(lambda own: own[1].mul_(2), backend="aot_eager")(each)
    assert same_bits(solgemm.unpack(packed), stack)


def test_an_alias_of_one_expert_reaches_the_stack(stack):
    packed = solgemm.pack(stack)
    for each in (packed, stack):
        torch.ops.aten._unsafe_view(each[2], [-1]).zero_()
    assert same_bits(solgemm.unpack(packed), stack)


def test_is_stored_dense(stack):
    file = io.BytesIO()
    torch.save(torch.nn.Parameter(solgemm.pack(stack)), file)
    file.seek(0)
    assert same_bits(torch.load(file, weights_only=True).detach(), stack)
