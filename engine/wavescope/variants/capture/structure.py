"""Nested arguments and results as flat lists. Dataclasses and the like count as containers."""

import argparse
import dataclasses
import enum
import operator
from collections import UserDict
from collections.abc import Sequence
from pathlib import PurePath
from types import NoneType, SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from wavescope.variants.adapters.aten import pytree

ATOMS = (Tensor, int, float, str, NoneType)
"""The usual leaves, which need no flattening."""
_EXACT = (int, str, bytes, NoneType, enum.Enum, range, PurePath, torch.dtype, torch.device, torch.Size)
_INEXACT = (float, complex, np.generic)  # NaN differs from itself, and -0.0 equals 0.0
VALUES = _EXACT + _INEXACT
"""What cannot change, and is compared by value."""


@dataclasses.dataclass(frozen=True)
class _Record:
    kind: type
    fields: dict[str, Any]


def is_record(kind: type) -> bool:
    """Whether instances are no more than their fields, so that a copy can stand for one."""
    if issubclass(kind, nn.Module):
        return False
    return dataclasses.is_dataclass(kind) or issubclass(kind, SimpleNamespace | argparse.Namespace | UserDict)


def fields_of(record: Any) -> dict[str, Any]:
    if isinstance(record, UserDict):
        return dict(record)
    declared = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    found = {field.name: getattr(record, field.name) for field in declared if hasattr(record, field.name)}
    return found | getattr(record, "__dict__", {})


def make_record(kind: Any, fields: dict[str, Any]) -> Any:
    if issubclass(kind, dict):  # a dataclass that is a dict too, as Transformers' outputs are
        return kind(**fields)
    if issubclass(kind, UserDict):
        return kind(fields)
    record = kind.__new__(kind)
    for name, value in fields.items():
        object.__setattr__(record, name, value)  # it may be frozen
    return record


pytree.register_pytree_node(
    _Record,
    lambda record: (list(record.fields.values()), (record.kind, tuple(record.fields))),
    lambda values, layout: make_record(layout[0], dict(zip(layout[1], values, strict=True))),
    flatten_with_keys_fn=lambda record: (
        [(pytree.GetAttrKey(name), value) for name, value in record.fields.items()],
        (record.kind, tuple(record.fields)),
    ),
)


def _opened(nested: Any) -> Any:
    leaves, spec = pytree.tree_flatten(nested)
    if not any(is_record(type(leaf)) for leaf in leaves):
        return nested
    return pytree.tree_unflatten(
        [_Record(type(x), _opened(fields_of(x))) if is_record(type(x)) else x for x in leaves], spec
    )


def flatten(nested: Any) -> tuple[list[Any], pytree.TreeSpec]:
    leaves, spec = pytree.tree_flatten(nested)
    if all(isinstance(leaf, ATOMS) for leaf in leaves):
        return leaves, spec
    return pytree.tree_flatten(_opened(nested))


def unflatten(leaves: Sequence[Any], spec: pytree.TreeSpec) -> Any:
    return pytree.tree_unflatten(leaves, spec)


def was_changed(nested: Any, before: tuple[list[Any], pytree.TreeSpec]) -> bool:
    """Whether a container in it has been written to, since `flatten` gave `before`."""
    leaves, spec = flatten(nested)
    return spec != before[1] or any(map(operator.is_not, leaves, before[0]))


def named_leaves(arguments: dict[str, Any]) -> dict[str, Any]:
    """Each leaf by the way to it, such as "options.scale"."""
    paths = pytree.tree_flatten_with_path(_opened(arguments))[0]
    return {pytree.keystr(path).replace("['", ".").replace("']", "")[1:]: leaf for path, leaf in paths}


def identity(leaf: Any) -> Any:
    """Equal for leaves that a model cannot tell apart: equal values of one type, or the same object."""
    if isinstance(leaf, _EXACT):
        return type(leaf), leaf
    return (type(leaf), repr(leaf)) if isinstance(leaf, _INEXACT) else id(leaf)


def repeats(tensors: Sequence[Tensor]) -> tuple[int, ...]:
    """For each tensor, where it first occurs."""
    first: dict[int, int] = {}
    return tuple([first.setdefault(id(tensor), index) for index, tensor in enumerate(tensors)])


def copied(nested: Any) -> Any:
    """A copy that later writes to the original do not reach. A tensor that occurs twice still does."""
    leaves, spec = flatten(nested)
    with torch.inference_mode(False):
        copies = {id(leaf): leaf.detach().clone() for leaf in leaves if isinstance(leaf, Tensor)}
    return unflatten([copies.get(id(leaf), leaf) for leaf in leaves], spec)
