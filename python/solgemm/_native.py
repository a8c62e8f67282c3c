"""Loads the compiled operators, or says what is missing."""

from importlib import resources

try:
    import torch
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    raise ModuleNotFoundError(
        "solgemm needs PyTorch: pip install 'torch>=2.10'", name="torch"
    ) from error

if tuple(map(int, torch.__version__.split(".")[:2])) < (2, 10):
    raise ImportError(
        f"solgemm needs PyTorch 2.10 or later, and found {torch.__version__}: "
        "pip install --upgrade torch"
    )

_library = resources.files(__package__) / "_operators.so"
if not _library.is_file():
    raise ImportError(
        f"{_library} is missing, so this is solgemm's source and not a build of it: "
        "run `pip install .` in the checkout"
    )
torch.ops.load_library(str(_library))

operators = torch.ops.solgemm
