"""Keeps a packed weight's own state out of its `__dict__`, as other code sees that.

Tools copy one parameter's attributes to another. With the state among them, the second would take
the first one's values.
"""

# ruff: noqa: ANN401  (attributes have any type)

from collections.abc import MutableMapping
from typing import Any

from torch import Tensor

from solgemm import _torch
from solgemm._weights import callers
from solgemm._weights.callers import Purpose

_STATE = ("_memory", "_buffer", "_matrix_shape", "_is_matrix", "_saved_copy", _torch.IS_PARAMETER)
_WHOLE_DICT = vars(Tensor)["__dict__"]


def whole_dict(tensor: Tensor) -> dict[str, Any]:
    return _WHOLE_DICT.__get__(tensor)  # type: ignore[no-any-return]


def user_attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in whole_dict(tensor).items() if name not in _STATE}


class _UserAttributes(dict[str, Any]):
    """A dict, since it may become another tensor's, whose changes also reach this tensor."""

    def __init__(self, tensor: Tensor) -> None:
        super().__init__(user_attributes(tensor))
        self._whole = whole_dict(tensor)

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._whole[name] = value

    def __delitem__(self, name: str) -> None:
        super().__delitem__(name)
        self._whole.pop(name, None)

    def pop(self, name: str, *default: Any) -> Any:
        if name in self:
            self._whole.pop(name, None)
        return super().pop(name, *default)

    update, setdefault = MutableMapping.update, MutableMapping.setdefault

    def __reduce__(self) -> Any:
        return dict, (dict(self),)


def _wants_the_state() -> bool:
    return callers.purpose() in (Purpose.SWAPPING, Purpose.TRACING)


def _get(tensor: Tensor) -> dict[str, Any]:
    return whole_dict(tensor) if _wants_the_state() else _UserAttributes(tensor)


def _set(tensor: Tensor, attributes: dict[str, Any]) -> None:
    state = {name: value for name, value in whole_dict(tensor).items() if name in _STATE}
    _WHOLE_DICT.__set__(tensor, attributes if _wants_the_state() else attributes | state)


DICT = property(_get, _set)
