"""Proves from a module's code which formula it computes.

A trace shows one path through the code. Here a function may branch only on whether something is
None, and is run with symbols in place of all that it can reach: its arguments, its globals and its
closure. What it looks up on the way, such as `self.act_fn`, becomes a fact that each later call
must check.
"""

import dis
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, FunctionType, MethodType
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

# Nothing that jumps, compares, catches, imports, or stores outside the function's own variables.
_STRAIGHT_INSTRUCTIONS = (
    *("LOAD_", "STORE_FAST", "CALL", "BINARY_", "INPLACE_", "UNARY_NEGATIVE"),
    *("UNPACK_SEQUENCE", "BUILD_TUPLE", "BUILD_LIST", "BUILD_SLICE"),
    *("RETURN_VALUE", "RETURN_CONST", "RESUME", "PRECALL", "KW_NAMES", "PUSH_NULL", "POP_TOP"),
    *("COPY", "SWAP", "ROT_", "DUP_TOP", "NOP", "EXTENDED_ARG"),
    *("JUMP_FORWARD", "NOT_TAKEN"),
)
_NONE_TESTS = (
    *("POP_JUMP_IF_NONE", "POP_JUMP_IF_NOT_NONE"),
    *("POP_JUMP_FORWARD_IF_NONE", "POP_JUMP_FORWARD_IF_NOT_NONE"),
)
_NOT_NONE = "anything but None"  # as a fact's value

Path = tuple[str, ...]


class Fact(NamedTuple):
    """That `path` leads from `root`, or from the module if there is none, to `value`."""

    root: object
    path: Path
    value: object


class Term(NamedTuple):
    """A value that the code computes from the module's input."""

    operation: str
    operands: tuple[Any, ...] = ()


class Formula(NamedTuple):
    result: Term
    facts: tuple[Fact, ...]
    inlined: tuple[Path, ...]  # modules whose code is part of the formula, so must have no hooks


class UnprovenError(Exception):
    """The code may compute more than one formula, or one that has no terms here."""


INPUT = Term("input")


def read(
    module: nn.Module,
    own_class: type[nn.Module],
    is_layer: Callable[[nn.Module], bool],
    reader_class: "type[Reader]",
) -> Formula:
    """What `own_class.forward(module, x)` computes. Calls of layers are terms, and are not read."""
    reader = reader_class(module, is_layer)
    try:
        forward = reader.attribute(Fact(own_class, (), own_class), "forward")
        result = reader.call(forward, Fact(None, (), module), INPUT)
    except UnprovenError:
        raise
    except Exception as error:  # someone else's code, run on symbols
        raise UnprovenError("its code does more than call layers, activate and multiply") from error
    if not isinstance(result, Term) or len(set(map(id, _terms(result)))) != reader.term_count:
        raise UnprovenError("its code computes values that are no part of its result")
    return Formula(result, tuple(reader.facts), tuple(reader.inlined))


def follow(owner: Any, path: Path) -> Any:  # noqa: ANN401
    """Where the path leads; None if nowhere."""
    try:
        for name in path:
            owner = getattr(owner, name)  # under torch.compile, a default would hide __func__
    except AttributeError:
        return None
    return owner


def hold(facts: tuple[Fact, ...], module: nn.Module) -> bool:
    for root, path, value in facts:
        found = follow(module if root is None else root, path)
        if found is None if value is _NOT_NONE else found is not value and found != value:
            return False
    return True


def _terms(term: Term) -> Iterator[Term]:
    if term is not INPUT:
        yield term
    for operand in term.operands:
        if isinstance(operand, Term):
            yield from _terms(operand)


def _other_than_straight(function: FunctionType) -> set[str]:
    instructions = list(dis.get_instructions(function))
    names = [instruction.opname for instruction in instructions]
    for index, first in enumerate(instructions):
        # Python 3.10 takes three instructions to test for None.
        is_none = first.opname == "LOAD_CONST" and first.argval is None
        if is_none and names[index + 1 : index + 3] == ["IS_OP", "POP_JUMP_IF_FALSE"]:
            names[index + 1 : index + 3] = ["NOP", _NONE_TESTS[0]]
    return {name for name in names if not name.startswith(_STRAIGHT_INSTRUCTIONS)}


class _Globals:
    """A function's globals, as attributes."""

    def __init__(self, function: FunctionType) -> None:
        self.__dict__ = function.__globals__


class Reader:
    """Gives a meaning to what the code does with terms, facts and constants."""

    def __init__(self, module: nn.Module, is_layer: Callable[[nn.Module], bool]) -> None:
        self.module = module
        self.is_layer = is_layer
        self.facts: list[Fact] = []
        self.inlined: list[Path] = []
        self.term_count = 0
        self.tests_for_none = False

    def attribute(self, owner: Fact, name: str) -> Fact:
        if isinstance(getattr(type(owner.value), name, None), property):
            raise UnprovenError(f"its code reads the property {name}")
        return Fact(owner.root, (*owner.path, name), getattr(owner.value, name))

    def call(self, callee: Fact, /, *args: object, **kwargs: object) -> object:
        value = callee.value
        if isinstance(value, nn.Module):
            return self._call_module(callee, *args, **kwargs)
        if isinstance(value, MethodType):
            owner = Fact(callee.root, callee.path[:-1], value.__self__)
            if not hold((owner,), self.module):
                raise TypeError("another object's method")
            return self.call(self.attribute(callee, "__func__"), owner, *args, **kwargs)
        if type(value) is partial and not value.args:
            self._rely_on(self.attribute(callee, "args"))
            self._rely_on(self.attribute(callee, "keywords")._replace(value=dict(value.keywords)))
            return self.call(self.attribute(callee, "func"), *args, **value.keywords | kwargs)
        self._rely_on(callee)
        if value is F.silu:
            return self._silu(*args, **kwargs)
        if value is F.gelu:
            return self._gelu(*args, **kwargs)
        if value is F.sigmoid or value is torch.sigmoid:
            return self._sigmoid(*args, **kwargs)
        if value is torch.mul:
            return self.product(*args, **kwargs)
        if value is torch.chunk:
            return self.chunk(*args, **kwargs)
        if isinstance(value, FunctionType):
            self._rely_on(self.attribute(callee, "__code__"))
            return self._run(value, args, kwargs)
        raise TypeError("a function with no term")

    def product(self, left: object, right: object) -> Term:
        return self._term("product", left, right)

    def chunk(self, tensor: object, chunks: object, dim: object = 0) -> tuple[Term, Term]:
        if (chunks, dim) != (2, -1):
            raise ValueError("not the halves of a row")
        return self._term("first half", tensor), self._term("second half", tensor)

    def _silu(self, input: object, inplace: object = False) -> Term:
        return self._term("silu", input)

    def _sigmoid(self, input: object) -> Term:
        return self._term("sigmoid", input)

    def _gelu(self, input: object, *, approximate: object = "none") -> Term:
        if isinstance(approximate, Fact):
            approximate = self._rely_on(approximate)
        return self._term({"none": "gelu", "tanh": "gelu_tanh"}[str(approximate)], input)

    def _term(self, operation: str, *operands: object) -> Term:
        self.term_count += 1
        return Term(operation, operands)

    def _rely_on(self, fact: Fact) -> object:
        if fact.path:
            self.facts.append(fact)
        return fact.value

    def _call_module(self, module: Fact, /, *args: object, **kwargs: object) -> object:
        if module.root is not None or not module.path:
            raise TypeError("not a child")
        if self.is_layer(module.value) and not kwargs:  # type: ignore[arg-type]
            return self._term("layer", module.path, *args)
        kind = self.attribute(module, "__class__")
        if self._rely_on(kind).__call__ is not nn.Module.__call__:  # type: ignore[operator]
            raise TypeError("a module with its own __call__")
        self.inlined.append(module.path)
        forward = self.attribute(Fact(kind.value, (), kind.value), "forward")
        return self.call(forward, module, *args, **kwargs)

    def _run(self, function: FunctionType, args: tuple[object, ...], kwargs: dict[str, Any]) -> Any:  # noqa: ANN401
        code = function.__code__
        others = _other_than_straight(function)
        if not others <= set(_NONE_TESTS):
            raise UnprovenError(f"{function.__qualname__} has a branch or a side effect")
        self.tests_for_none |= bool(others)
        scope = _Globals(function)
        names = {
            name: self.symbol(Fact(scope, (name,), function.__globals__[name]))
            for name in code.co_names
            if name in function.__globals__
        }
        cells = tuple(
            CellType(self.symbol(Fact(cell, ("cell_contents",), cell.cell_contents)))
            for cell in function.__closure__ or ()
        )
        symbolic = FunctionType(code, {**names, "__builtins__": {}}, closure=cells)
        return _meaning(
            symbolic(*map(self.symbol, args), **{k: self.symbol(v) for k, v in kwargs.items()})
        )

    def symbol(self, meaning: object) -> object:
        if type(meaning) is tuple:
            return tuple(map(self.symbol, meaning))
        if isinstance(meaning, Fact) and self.tests_for_none:
            self._rely_on(meaning._replace(value=None if meaning.value is None else _NOT_NONE))
            if meaning.value is None:
                return None
        return _Symbol(self, meaning) if isinstance(meaning, Term | Fact) else meaning


class _Symbol:
    """What the code holds in place of a term or a fact. Any use that is not defined here raises."""

    def __init__(self, reader: Reader, meaning: Term | Fact) -> None:
        self.parts = reader, meaning

    def __getattribute__(self, name: str) -> object:
        reader, meaning = _parts(self)
        if isinstance(meaning, Fact):
            return reader.symbol(reader.attribute(meaning, name))
        method = {"chunk": torch.chunk, "mul": torch.mul}[name]
        return partial(_call, reader, Fact(method, (), method), self)

    def __call__(self, /, *args: object, **kwargs: object) -> object:
        return _call(*_parts(self), *args, **kwargs)

    def __mul__(self, other: object) -> object:
        reader, meaning = _parts(self)
        return reader.symbol(reader.product(meaning, _meaning(other)))


def _call(reader: Reader, callee: Term | Fact, /, *args: object, **kwargs: object) -> object:
    if not isinstance(callee, Fact):
        raise TypeError("a call of a tensor")
    keywords = {name: _meaning(value) for name, value in kwargs.items()}
    return reader.symbol(reader.call(callee, *map(_meaning, args), **keywords))


def _parts(symbol: object) -> tuple[Reader, Term | Fact]:
    return object.__getattribute__(symbol, "parts")  # type: ignore[no-any-return]


def _meaning(value: object) -> object:
    if type(value) is tuple:
        return tuple(map(_meaning, value))
    return _parts(value)[1] if type(value) is _Symbol else value
