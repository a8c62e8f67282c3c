"""The conventions of Hugging Face's models, which vLLM's follow too."""

from torch import nn

from solgemm._torch import own_children

# Linear layers that compute `input @ weight.T + bias` with code of their own, by module and name.
LINEAR_FORWARDS = (("transformers.models.falcon.modeling_falcon", "FalconLinear.forward"),)


def gate_and_up(module: nn.Module) -> tuple[str, ...]:
    """The names of these projections, if the module is named as a gated MLP is."""
    children = {name for name, child in own_children(module).items() if child is not None}
    for names in (("gate_proj", "up_proj"), ("gate_up_proj",)):
        if children.issuperset((*names, "down_proj")):
            return names
    return ()
