"""Lets vLLM's official wheel, which is built for CUDA, run its own CPU back end.

The wheel lacks that back end's compiled operators, so the few that an engine needs are here, in
PyTorch. None has to do with linear layers. vLLM finds this file by the entry points beside it.
"""

import os
from functools import partial

import torch
import torch.nn.functional as F


def choose():
    if os.environ.get("TEST_ON_GPU"):
        return None
    from vllm.platforms.interface import CpuArchEnum, Platform

    # On x86, later releases insist on a build of Triton for CPUs.
    Platform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)
    return "vllm.platforms.cpu.CpuPlatform"


def add_operators():
    if os.environ.get("TEST_ON_GPU"):
        return
    from vllm import _custom_ops

    for only_looked_up in ("silu_and_mul", "gelu_and_mul", "gelu_tanh_and_mul"):
        setattr(torch.ops._C, only_looked_up, None)
    torch.ops._C.init_cpu_memory_env = _nothing
    torch.ops._C.compute_slot_mapping_kernel_impl = _map_slots
    _custom_ops.cpu_attn_get_scheduler_metadata = _nothing
    _custom_ops.cpu_attn_reshape_and_cache = _store
    _custom_ops.cpu_attention_with_kv_cache = _attend
    _custom_ops.topk_softmax = partial(_choose_experts, partial(torch.softmax, dim=-1))
    _custom_ops.topk_sigmoid = partial(_choose_experts, torch.sigmoid)


def _nothing(*_, **__):
    return None


def _choose_experts(score, weights, ids, _, logits, renormalize=False, bias=None, *__, **___):
    scores = score(logits.float())
    ids[:] = (scores if bias is None else scores + bias).topk(ids.shape[1]).indices
    weights[:] = scores.gather(1, ids.long())
    if renormalize:
        weights /= weights.sum(1, keepdim=True)


def _map_slots(starts, positions, block_table, slots, block_size):
    requests = torch.repeat_interleave(starts.diff().long())
    positions = positions[: len(requests)]
    blocks = block_table[requests, positions // block_size]
    slots[: len(requests)] = blocks * block_size + positions % block_size


def _store(key, value, key_cache, value_cache, slots, *_, **__):
    block_size = key_cache.shape[2]
    (tokens,) = torch.nonzero(slots[: len(key)] >= 0, as_tuple=True)
    for new, cache in ((key, key_cache), (value, value_cache)):
        cache[slots[tokens] // block_size, :, slots[tokens] % block_size] = new[tokens]


def _attend(
    query, key_cache, value_cache, output, query_start_loc, seq_lens, scale, block_table, **_
):
    starts = query_start_loc.tolist()
    for request, length in enumerate(seq_lens.tolist()):
        first, end = starts[request : request + 2]
        blocks = block_table[request, : -(-length // key_cache.shape[2])]
        keys, values = (
            cache[blocks].transpose(0, 1).flatten(1, 2)[:, :length]
            for cache in (key_cache, value_cache)
        )
        mask = torch.ones(end - first, length, dtype=torch.bool).tril(length - (end - first))
        output[first:end] = F.scaled_dot_product_attention(
            query[first:end].transpose(0, 1), keys, values, mask, scale=scale, enable_gqa=True
        ).transpose(0, 1)
