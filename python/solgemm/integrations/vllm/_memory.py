"""Tells vLLM what the loaded model takes of a GPU's memory, so that the KV cache gets the rest.

vLLM measures the model before all of it is packed, and by what PyTorch has allocated. Sleep mode's
pool unmaps the blocks that packing and the self-check free, but PyTorch still counts them as
reserved, so vLLM 0.26 takes them for negative memory outside PyTorch. Counting what is reserved
cancels that.
"""

import torch
from vllm.v1.worker.worker_base import WorkerBase

from solgemm.integrations.vllm._release import required


def count_after_loading(worker: WorkerBase) -> None:
    own_load_model = worker.load_model

    def load_model(*args: object, **kwargs: object) -> None:
        del worker.load_model
        before = _reserved(worker.device)
        own_load_model(*args, **kwargs)
        with required():
            _ = worker.model_runner.model_memory_usage
        worker.model_runner.model_memory_usage = _reserved(worker.device) - before

    if torch.device(worker.device).type == "cuda":  # the CPU's KV cache has a size of its own
        worker.load_model = load_model


def _reserved(device: torch.device) -> int:
    torch.cuda.empty_cache()
    return torch.cuda.memory_reserved(device)
