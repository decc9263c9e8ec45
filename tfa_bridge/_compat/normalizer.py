"""The repair of PPO's normaliser, which casts a normalised integer leaf back to integers."""

from __future__ import annotations

from functools import wraps

import tensorflow as tf
from tf_agents.utils.tensor_normalizer import TensorNormalizer


class UnnormalizedName(str):
    """The name of a spec whose values the repaired normaliser passes on unchanged.

    It equals the plain name. The name is the one part of a spec that TF-Agents hands on as it is
    when it converts, batches or stacks the spec, so the repair reaches no other env's leaves.
    """


def normalizer_repairs() -> list[tuple[str, str, object]]:
    """Returns the module under `tf_agents`, the attribute in it, and the replacement."""
    stock = TensorNormalizer.normalize

    @tf.autograph.experimental.do_not_convert
    @wraps(stock)
    def normalize(
        self: TensorNormalizer, tensor: object, *args: object, **kwargs: object
    ) -> object:
        result = stock(self, tensor, *args, **kwargs)
        leaves = zip(*map(tf.nest.flatten, (self._tensor_spec, tensor, result)), strict=True)
        kept = [
            tf.convert_to_tensor(old) if isinstance(spec.name, UnnormalizedName) else new
            for spec, old, new in leaves
        ]
        return tf.nest.pack_sequence_as(result, kept)

    return [("utils.tensor_normalizer", "TensorNormalizer.normalize", normalize)]
