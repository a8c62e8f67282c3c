"""vLLM's entry point.

vLLM only logs an entry point that fails to import, and then serves with its own kernels. So this
stands apart from solgemm, and imports that when it is called, where an error stops vLLM.
"""

import logging
import os

OFF = ("", "0", "false", "off", "no")


def is_asked_for() -> bool:
    return os.environ.get("SOLGEMM_VLLM", "").strip().lower() not in OFF


def register() -> None:
    """Called once in each of vLLM's processes."""
    try:
        from solgemm.integrations.vllm import _hooks

        _hooks.install()
    except Exception as error:
        if is_asked_for():
            raise
        # vLLM itself refuses --quantization solgemm, as that name is not registered.
        logging.getLogger("vllm.solgemm").warning("solgemm cannot serve this vLLM: %s", error)


def allow_plugin() -> None:
    """A list of plug-ins that leaves this one out would make SOLGEMM_VLLM do nothing."""
    allowed = os.environ["VLLM_PLUGINS"].split(",")
    if is_asked_for() and "solgemm" not in allowed:
        os.environ["VLLM_PLUGINS"] = ",".join([*filter(None, allowed), "solgemm"])
