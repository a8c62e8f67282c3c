"""Linear, a fused SwiGLU, packed weights and a patched model, on a GPU if there is one."""

import torch
import torch.nn.functional as F

import solgemm

device = "cuda" if torch.cuda.is_available() else "cpu"
torch.manual_seed(0)
x = torch.randn(4, 16, 256, dtype=torch.float16, device=device)
weight = torch.randn(1024, 256, dtype=torch.float16, device=device) / 16

y = solgemm.linear(x, weight)
torch.testing.assert_close(y, F.linear(x, weight), atol=1e-2, rtol=1e-2)

# A row has the same bits alone as in any batch.
assert torch.equal(solgemm.linear(x[2, 5], weight), y[2, 5])

gate, up = y.chunk(2, dim=-1)
torch.testing.assert_close(solgemm.swiglu(x, weight), F.silu(gate) * up, atol=1e-2, rtol=1e-2)

# bfloat16 weights pack into three quarters of their size, and give the same bits.
dense = weight.bfloat16()
packed = solgemm.pack(dense)
assert torch.equal(solgemm.linear(x.bfloat16(), packed), solgemm.linear(x.bfloat16(), dense))
print(f"packed into {packed.nbytes / dense.nbytes:.1%}")

model = torch.nn.Sequential(torch.nn.Linear(256, 512), torch.nn.ReLU()).to(device, torch.float16)
patch = solgemm.patch(model, force=True)  # without force, only layers that a tuned kernel serves
print(patch)
print(f"solgemm {solgemm.__version__} on {device}: {tuple(model(x).shape)}")
patch.undo()
