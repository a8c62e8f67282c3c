"""Writes that come from other processes, and may end after the call that started them."""

import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from reference import randn, same_bits
from torch import nn

import solgemm
from solgemm._weights.tensor import is_packed


def exchange(weight, rank):
    """Both ranks receive before they send, which would deadlock if a receive waited."""
    sent = weight + 0
    for work in [dist.irecv(weight, 1 - rank), dist.isend(sent, 1 - rank)]:
        work.wait()


def later(collective):
    def run(weight, rank):
        if rank == 0:
            dist.recv(torch.zeros(1), 1)  # so rank 1's call returns before any data can come
        work = collective(weight)
        if rank == 1:
            dist.send(torch.zeros(1), 0)
        work.wait()

    return run


COLLECTIVES = {
    "broadcast": lambda w, rank: dist.broadcast(w, 0),
    "all_reduce": lambda w, rank: dist.all_reduce(w),
    "all_gather": lambda w, rank: dist.all_gather_into_tensor(w, w[:32] * 2),
    "gather into views": lambda w, rank: dist.all_gather(list(w.chunk(2)), w[:32] * 2),
    "gather": lambda w, rank: dist.gather(w[:32] * 2, list(w.chunk(2)) if rank else None, 1),
    "scatter": lambda w, rank: dist.scatter(w[:32], None if rank else list(w.chunk(2)), 0),
    "late gather": later(lambda w: dist.all_gather(list(w.chunk(2)), w[:32] * 2, async_op=True)),
    "send": lambda w, rank: dist.send(w, 1) if rank == 0 else dist.recv(w, 0),
    "late broadcast": later(lambda w: dist.broadcast(w, 0, async_op=True)),
    "late all_reduce": later(lambda w: dist.all_reduce(w[8:], async_op=True)),
    "the group's method": later(lambda w: dist.group.WORLD.broadcast([w])),
    "exchange": exchange,
}


def each_collective(rank, store, device):
    timeout = timedelta(seconds=60)
    dist.init_process_group("gloo", f"file://{store}", timeout, world_size=2, rank=rank)
    torch.manual_seed(rank)
    x = randn(3, 128, device=device, dtype=torch.bfloat16)
    for name, collective in COLLECTIVES.items():
        if device == "cuda" and name in ("send", "exchange"):
            continue  # gloo sends only host memory
        dense = randn(64, 128, device=device, dtype=torch.bfloat16)
        weight, before = nn.Parameter(solgemm.pack(dense)), dense.clone()
        for each in (weight, dense):
            collective(each.data, rank)
        assert rank == 0 or not same_bits(dense, before), name
        if name in ("broadcast", "all_reduce"):
            assert is_packed(weight), name
        dist.barrier()
        assert same_bits(solgemm.linear(x, weight).detach(), solgemm.linear(x, dense)), name
        deadline = time.monotonic() + 10
        while not is_packed(weight) and time.monotonic() < deadline:
            solgemm.linear(x, weight)  # gloo's thread may hold the memory a little longer
        assert is_packed(weight), name
    dist.destroy_process_group()


def test_every_collective_reaches_the_weight(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    mp.spawn(each_collective, (tmp_path / "store", device), nprocs=2)


def negate(_, weight):
    weight.data.neg_()


def test_another_process_writes_a_weight_that_it_was_sent():
    dense = randn(64, 128, dtype=torch.bfloat16)
    weight = nn.Parameter(solgemm.pack(dense))
    mp.spawn(negate, (weight,))
    assert same_bits(solgemm.unpack(weight), -dense)


@pytest.mark.parametrize("asynchronous", [False, True])
def test_nccl_on_one_rank(cuda, asynchronous, monkeypatch):
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    old, new = (randn(64, 128, device=cuda, dtype=torch.bfloat16) for _ in range(2))
    weight = solgemm.pack(old)
    dist.init_process_group("nccl", store=dist.HashStore(), world_size=1, rank=0)
    try:
        if work := dist.all_gather_into_tensor(weight, new, async_op=asynchronous):
            work.wait()
        assert same_bits(solgemm.linear(old, weight), solgemm.linear(old, new))
        for target in (weight, new):
            if work := dist.all_gather([target], old, async_op=asynchronous):
                work.wait()
            assert same_bits(target, old)
    finally:
        dist.destroy_process_group()
