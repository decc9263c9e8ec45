"""Repairs to TF-Agents itself, each one a module attribute that can be put back."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

import numpy as np

from .._sampling import arrays
from .loading import require_tf_agents

_ABSENT: Any = object()
_originals: dict[tuple[Any, str], Any] = {}


def patch(*, truncation: bool = False) -> AbstractContextManager[None]:
    """Puts correct samplers into TF-Agents and mends what NumPy 2 broke there.

    It takes effect at once and may be repeated. As a `with` block, it restores on exit the state
    that it found.

    Args:
        truncation: Also makes PPO, REINFORCE and n-step DQN and C51 bootstrap at a time-out.
    """
    require_tf_agents()
    before = set(_originals)
    for module, name, replacement in _repairs():
        _install(module, name, replacement)
    if truncation:
        from .truncation import truncation_repairs

        for module, name, replacement in truncation_repairs():
            _install(module, name, replacement)
    return _Restore(before)


def unpatch() -> None:
    """Takes every repair out of TF-Agents."""
    _remove(set(_originals))


def mend_categorical_projection() -> None:
    """The one repair without which PPO and REINFORCE cannot be built on NumPy 2.4 and later."""
    if np.lib.NumpyVersion(np.__version__) >= "2.4.0":
        _install(*_CATEGORICAL_REPAIR)


def mend_normalizer() -> None:
    """Makes PPO's normaliser pass integer leaves on. Stock casts its result back, to garbage."""
    import tensorflow as tf
    from tf_agents.utils.tensor_normalizer import TensorNormalizer

    stock = TensorNormalizer.normalize

    @wraps(stock)
    def normalize(self: Any, tensor: Any, *arguments: Any, **keywords: Any) -> Any:
        result = stock(self, tensor, *arguments, **keywords)
        pairs = zip(tf.nest.flatten(tensor), tf.nest.flatten(result), strict=True)
        kept = [new if new.dtype.is_floating else tf.convert_to_tensor(old) for old, new in pairs]
        return tf.nest.pack_sequence_as(result, kept)

    replacement = tf.autograph.experimental.do_not_convert(normalize)
    _install("utils.tensor_normalizer", "TensorNormalizer.normalize", replacement)


class _Restore(AbstractContextManager[None]):
    def __init__(self, keep: set[tuple[Any, str]]) -> None:
        self._keep = keep

    def __enter__(self) -> None:
        return None

    def __exit__(self, *exception: object) -> None:
        _remove(set(_originals) - self._keep)

    def __repr__(self) -> str:
        return "<TF-Agents is patched>"


def _install(module_name: str, name: str, replacement: Any) -> None:
    module = importlib.import_module(f"tf_agents.{module_name}")
    *owners, name = name.split(".")
    for owner in owners:
        module = getattr(module, owner)
    if (module, name) not in _originals:
        _originals[module, name] = vars(module).get(name, _ABSENT)
        setattr(module, name, replacement)


def _remove(keys: set[tuple[Any, str]]) -> None:
    for module, name in keys:
        original = _originals.pop((module, name))
        if original is _ABSENT:
            delattr(module, name)
        else:
            setattr(module, name, original)


def _repairs() -> Iterator[tuple[str, str, Any]]:
    from tf_agents.specs import tensor_spec

    from .._sampling import tensors

    sample_nest = _with_elementwise_limits(tensor_spec.sample_spec_nest)
    yield "specs.array_spec", "sample_bounded_spec", arrays.sample_bounded_spec
    yield "specs.array_spec", "sample_spec_nest", arrays.sample_spec_nest
    yield "specs.tensor_spec", "sample_bounded_spec", tensors.sample_bounded_spec
    yield "specs.tensor_spec", "sample_spec_nest", sample_nest
    yield "specs", "sample_spec_nest", sample_nest
    yield _CATEGORICAL_REPAIR
    yield "environments.wrappers", "np", _NumpyWithNewshape()
    yield "bandits.environments.ranking_environment", "np", _NumpyWithNewshape()


def _with_elementwise_limits(stock: Callable[..., Any]) -> Callable[..., Any]:
    """Stock applies `minimum` and `maximum` with Python's min and max, which refuse arrays."""
    import tensorflow as tf
    from tf_agents.specs import BoundedTensorSpec

    @wraps(stock)
    def sample_spec_nest(
        structure: Any,
        seed: Any = None,
        outer_dims: Any = (),
        minimum: Any = None,
        maximum: Any = None,
    ) -> Any:
        def narrow(spec: Any) -> Any:
            if not isinstance(spec, tf.TensorSpec) or spec.dtype in (tf.string, tf.bool):
                return spec
            spec = BoundedTensorSpec.from_spec(spec)
            low = (
                spec.minimum
                if minimum is None
                else np.where(spec.minimum < minimum, minimum, spec.minimum)
            )
            high = (
                spec.maximum
                if maximum is None
                else np.where(spec.maximum > maximum, maximum, spec.maximum)
            )
            return BoundedTensorSpec(spec.shape, spec.dtype, low, high)

        if minimum is not None or maximum is not None:
            structure = tf.nest.map_structure(narrow, structure)
        return stock(structure, seed, outer_dims)

    return tf.autograph.experimental.do_not_convert(sample_spec_nest)  # type: ignore[no-any-return]


def _int_of_one_element(value: Any) -> int:
    return int(np.asarray(value).item())


# That module calls `int` once, on an array of one element; this shadows the builtin there.
_CATEGORICAL_REPAIR = ("networks.categorical_projection_network", "int", _int_of_one_element)


class _NumpyWithNewshape:
    """NumPy, with the keyword that `reshape` lost in 2.4."""

    def __getattr__(self, name: str) -> Any:
        return getattr(np, name)

    @staticmethod
    def reshape(array: Any, newshape: Any, order: Any = "C") -> Any:
        return np.reshape(array, newshape, order=order)
