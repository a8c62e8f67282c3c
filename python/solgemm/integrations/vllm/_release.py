"""The releases of vLLM that the plug-in is tested with, and what it says about others."""

from collections.abc import Iterator
from contextlib import contextmanager

import vllm
from vllm.logger import init_logger

from solgemm.integrations.vllm._request import QUANTIZATION, VARIABLE

TESTED = ("0.26.0", "0.36.0")
logger = init_logger("vllm.solgemm")  # only vLLM's own loggers are shown


class MissingHookError(RuntimeError):
    def __init__(self, cause: object) -> None:
        super().__init__(
            f"solgemm: vLLM {vllm.__version__} lacks a hook that the plug-in needs ({cause}). It "
            f"is tested with vLLM {' and '.join(TESTED)}. Install one of those, or run "
            f"without {VARIABLE} and --quantization {QUANTIZATION}"
        )


@contextmanager
def required() -> Iterator[None]:
    """Around code that only looks up parts of vLLM."""
    try:
        yield
    except (ImportError, AttributeError) as error:
        raise MissingHookError(error) from error


def warn_if_untested() -> None:
    if vllm.__version__.partition("+")[0] not in TESTED:
        logger.warning(
            "solgemm is tested with vLLM %s, and this is %s.",
            " and ".join(TESTED),
            vllm.__version__,
        )
