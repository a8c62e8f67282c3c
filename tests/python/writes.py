"""What trainers and tools do to a model. Each step runs on a packed model and on a dense twin."""

import copy
import ctypes
import io
import weakref
from dataclasses import dataclass, field

import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrize, prune


@dataclass
class Subject:
    """A model, and what its user keeps of it."""

    model: nn.Module
    layer_name: str = ""
    seed: int = 0
    aliases: list = field(default_factory=list)
    others: list = field(default_factory=list)

    @property
    def layer(self):
        return self.model.get_submodule(self.layer_name)

    @property
    def weight(self):
        return self.layer.weight

    def values(self, like=None, zeros=0.0):
        like = self.weight if like is None else like
        generator = torch.Generator().manual_seed(self.seed)
        values = torch.randn(like.shape, generator=generator) / 8
        values[torch.rand(like.shape, generator=generator) < zeros] = 0
        return values.to(like.device, like.dtype)


STEPS = {}


def step(function):
    STEPS[function.__name__] = torch.no_grad()(function)
    return function


@torch.library.custom_op("tests::negate_unannounced", mutates_args=())
def negate_unannounced(tensor: torch.Tensor) -> None:
    tensor.data.neg_()


@step
def copy_into_the_state_dict(s):
    for value in s.model.state_dict().values():
        value.copy_(s.values(value))


@step
def load_a_state_dict(s):
    s.model.load_state_dict({k: s.values(v) for k, v in s.model.state_dict().items()})


@step
def assign_a_state_dict_and_keep_it(s):
    state = {"weight": s.values()}
    s.layer.load_state_dict(state, assign=True)
    s.aliases.append(state["weight"])


@step
def copy_with_some_zeros(s):
    s.weight.copy_(s.values(zeros=0.04))


@step
def copy_with_many_zeros(s):
    s.weight.data.copy_(s.values(zeros=0.4))


@step
def write_some_columns(s):
    s.weight[:, 8:40] = s.values()[:, 8:40]


@step
def write_with_out(s):
    torch.mul(s.values(), 2, out=s.weight.data)


@step
def keep_a_state_dict_entry(s):
    s.aliases.append(s.layer.state_dict()["weight"])


@step
def keep_a_view(s):
    s.aliases.append(s.weight.data.T[3:])


@step
def keep_an_unmarked_view(s):
    s.aliases.append(s.weight.data.unsafe_chunk(2)[1])


@step
def keep_a_weak_reference_and_a_graph(s):
    with torch.enable_grad():
        s.others += [weakref.ref(s.weight), (s.weight * 2).sum(), s.weight]


@step
def assign_new_data(s):
    s.weight.data = s.values()


@step
def assign_part_of_a_flat_buffer(s):
    flat = torch.cat([s.values().flatten()] * 2)
    s.weight.data = flat[s.weight.numel() :].view_as(s.weight)
    s.aliases.append(flat)


@step
def assign_data_and_keep_it(s):
    s.aliases.append(s.values())
    s.weight.data = s.aliases[-1]


@step
def swap_data_with_an_average(s):
    average = nn.Parameter(s.values())
    average.data, s.weight.data = s.weight.data, average.data
    s.aliases.append(average)


@step
def give_the_data_to_a_plain_tensor(s):
    s.aliases.append(s.values())
    s.aliases[-1].data = s.weight.data


@step
def set_to_another_tensor(s):
    s.aliases.append(s.values())
    s.weight.set_(s.aliases[-1])


@step
def set_another_tensor_to_it(s):
    s.aliases.append(s.values().set_(s.weight.detach()))


@step
def keep_its_storage(s):
    s.aliases.append(s.values().set_(s.weight.untyped_storage()))


@step
def keep_it_through_dlpack(s):
    s.aliases.append(torch.from_dlpack(s.weight.detach()))


@step
def write_at_its_address(s):
    if s.weight.is_cpu:
        ctypes.memset(s.weight.data.data_ptr(), 0, 64)


@step
def write_through_numpy(s):
    if s.weight.is_cpu:
        s.weight.detach().view(torch.int16).numpy()[5] = 0


@step
def write_in_an_operator_that_does_not_say_so(s):
    negate_unannounced(s.weight.data)


@step
def transpose_in_place_twice(s):
    s.weight.t_().mul_(2).t_()


@step
def replace_the_parameter(s):
    s.layer.weight = type(s.weight)(s.weight.data, requires_grad=False)


@step
def replace_it_and_copy_its_attributes(s):
    old, new = s.weight, nn.Parameter(s.weight.data.clone().mul_(2))
    old.__dict__.update(marked=s.seed)
    vars(new).update(vars(old))
    new.__dict__ = new.__dict__.copy()
    assert new.marked == s.seed
    s.layer.weight = new


class MarkedParameter(nn.Parameter):
    pass


@step
def change_its_class_and_back(s):
    s.weight.__class__ = MarkedParameter
    s.weight.mul_(2)
    s.weight.__class__ = nn.Parameter


@step
def swap_tensors(s):
    s.layer.weight = nn.Parameter(s.weight.data)  # as swapping refuses one that is held
    torch.utils.swap_tensors(s.weight, nn.Parameter(s.values()))


@step
def rename_and_rename_back(s):
    s.layer.renamed = s.weight
    del s.layer.weight
    s.model.to(s.layer.renamed.device).state_dict()
    s.layer.renamed.mul_(0.5)
    s.layer.weight = s.layer.renamed
    del s.layer.renamed


@step
def prune_for_good(s):
    prune.custom_from_mask(s.layer, "weight", s.values() > -0.2)
    prune.remove(s.layer, "weight")


@step
def parametrise_and_remove(s):
    parametrize.register_parametrization(s.layer, "weight", nn.Tanh())
    parametrize.remove_parametrizations(s.layer, "weight")


@step
def to_a_vector_and_back(s):
    vector = nn.utils.parameters_to_vector(s.model.parameters()) * 0.5
    nn.utils.vector_to_parameters(vector, s.model.parameters())
    s.aliases.append(vector)


@step
def cast_and_write_and_cast_back(s):
    weight = s.weight
    s.model.float()
    weight.data.mul_(1.5)
    s.model.bfloat16()


@step
def cast_the_data_and_back(s):
    s.weight.data = s.weight.data.half()
    s.weight.data = s.weight.data.bfloat16()


@step
def move_as_to_another_device(s):
    s.model._apply(torch.clone)


@step
def share_memory(s):
    s.aliases.clear()  # it moves the memory, which DLPack would not follow
    s.layer.share_memory()


@step
def deep_copy(s):
    s.model = copy.deepcopy(s.model)


@step
def save_and_load_a_weight(s):
    file = io.BytesIO()
    torch.save(s.weight, file)
    s.weight.copy_(-torch.load(io.BytesIO(file.getvalue())))


@step
def save_and_load_with_safetensors(s):
    stored = safetensors.torch.save({"weight": s.weight.detach().contiguous()})
    s.layer.load_state_dict({"weight": -safetensors.torch.load(stored)["weight"]})


@step
def take_an_optimiser_step(s):
    s.weight.grad = s.values()
    torch.optim.SGD([s.weight], lr=0.25, foreach=s.seed % 2 == 0).step()
    s.weight.grad = None


@step
def write_through_what_was_kept(s):
    for alias in s.aliases:
        alias.data.mul_(-0.75)


@step
def drop_what_was_kept(s):
    s.aliases.clear()
    s.others.clear()
