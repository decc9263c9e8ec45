"""Keras layers that read an adapted observation, and a way in for networks that take none."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

import tensorflow as tf
from tf_agents.networks import encoding_network, network
from tf_agents.specs import tensor_spec

from .._spaces import nest
from .._spaces.errors import show
from .._spaces.images import Channels, sides
from .._spaces.leaf import Leaf
from .._spaces.masks import MASK_KEY
from .observations import ObservationPlan, divisor_of, mask_splitter
from .ops import Array, Nest, Shape

_LARGE = 64  # from this side up, an image gets the convolutions of the Atari DQN
_LAST_SIDE = 8  # strides go on until no side is longer


def network_inputs(plan: ObservationPlan) -> dict[str, Nest]:
    """Returns new preprocessing layers and a combiner for the plan's observation."""

    def layer_for(leaf: Leaf) -> tf.keras.layers.Layer:
        channels = plan.channels.get(leaf)
        if channels is None:
            return tf.keras.layers.Flatten()
        is_bytes = leaf.dtype == np.uint8 or (leaf.low.min(), leaf.high.max()) == (0, 255)
        return ImageEncoder(channels, divisor_of(leaf) if is_bytes else 1)

    seen = mask_splitter(plan.outer)[0] if plan.has_mask else plan.outer
    combiner = tf.keras.layers.Concatenate() if len(nest.leaves(seen)) > 1 else None
    return {
        "preprocessing_layers": nest.map_leaves(layer_for, seen),
        "preprocessing_combiner": combiner,
    }


def convolutions_for(height: int, width: int) -> list[tuple[int, int, int, str]]:
    """Returns the filters, kernel size, stride and padding of each layer for such an image."""
    if min(height, width) >= _LARGE:
        layers = [(32, 8, 4, "valid"), (64, 4, 2, "valid"), (64, 3, 1, "valid")]
    else:
        layers = [(16, 3, 2 if max(height, width) > 2 * _LAST_SIDE else 1, "same")]
    side = max(height, width)
    for _, kernel, stride, padding in layers:
        side = math.ceil((side - (kernel - 1) * (padding == "valid")) / stride)
    while side > _LAST_SIDE:
        layers.append((min(2 * layers[-1][0], 64), 3, 2, "same"))
        side = math.ceil(side / 2)
    return layers


class ImageEncoder(tf.keras.layers.Layer):
    """Turns an image into a vector of features. Axes of frames in front of it become channels."""

    def __init__(self, channels: Channels, divisor: int, **keywords: object) -> None:
        super().__init__(**keywords)
        self.channels = channels
        self.divisor = divisor

    def get_config(self) -> dict[str, object]:
        return {**super().get_config(), "channels": self.channels, "divisor": self.divisor}

    def build(self, input_shape: tf.TensorShape) -> None:
        size, layers = sides(tuple(input_shape), self.channels), tf.keras.layers
        relu = {"activation": "relu", "kernel_initializer": "he_uniform"}
        self.steps = [
            *(layers.Conv2D(*settings, **relu) for settings in convolutions_for(*size)),
            layers.Flatten(),
            # Without it, a few numbers beside the image are lost among thousands of features.
            layers.Dense(256 if min(size) >= _LARGE else 64, **relu),
        ]

    def call(self, images: Array) -> Array:
        shape: Shape = tuple(images.shape[1:])
        height, width = sides(shape, self.channels)
        colours = shape[-1] if self.channels == "last" else 1
        planes = math.prod(shape) // (height * width)
        features = tf.cast(images, self.compute_dtype) / self.divisor
        if planes != colours:  # on a CPU, TensorFlow convolves only with the channels last
            features = tf.reshape(features, [-1, planes // colours, height * width, colours])
            features = tf.transpose(features, [0, 2, 1, 3])
        features = tf.reshape(features, [-1, height, width, planes])
        for step in self.steps:
            features = step(features)
        return features


def with_preprocessing(
    network_class: Callable[..., network.Network],
) -> Callable[..., network.Network]:
    """Lets a network class take the two keywords of `env.network_inputs()`.

    It is for DDPG's actors and critics, which SAC and TD3 use too, and for an actor that must obey
    a mask although it is recurrent or its action has several parts.

    Args:
        network_class: A TF-Agents network class, or a function that builds a network.

    Returns:
        A function that builds the network. It takes the class's own arguments, and the keywords
        `preprocessing_layers` and `preprocessing_combiner`.

    Raises:
        TypeError: `network_class` is a network that is built already, or cannot be called.

    Example:
        >>> import tfa_bridge
        >>> from tf_agents.agents.ddpg.critic_network import CriticNetwork
        >>> env = tfa_bridge.adapt(tfa_bridge.load("Pendulum-v1"), "sac", flatten=False)
        >>> specs = env.observation_spec(), env.action_spec()
        >>> critic = tfa_bridge.with_preprocessing(CriticNetwork)(specs, **env.network_inputs())
        >>> critic.create_variables().shape
        TensorShape([])
    """
    if isinstance(network_class, network.Network) or not callable(network_class):
        raise TypeError(
            f"with_preprocessing: expected a network class, found {show(network_class)}. Write "
            "with_preprocessing(CriticNetwork)(specs, **env.network_inputs())."
        )

    def build(
        input_tensor_spec: Nest,
        *arguments: object,
        preprocessing_layers: Nest,
        preprocessing_combiner: tf.keras.layers.Layer | None = None,
        **keywords: object,
    ) -> network.Network:
        specs = tensor_spec.from_spec(input_tensor_spec)
        is_critic = _is_for_critic(specs, preprocessing_layers)
        encoder = encoding_network.EncodingNetwork(
            specs[0] if is_critic else specs, preprocessing_layers, preprocessing_combiner
        )
        features = encoder.create_variables()
        body = network_class(
            (features, specs[1]) if is_critic else features, *arguments, **keywords
        )
        return _wrapped(specs, encoder, body, is_critic)

    return build


def obeying_mask(actor: network.Network) -> network.Network:
    """Returns an actor of categorical distributions that obeys a mask.

    It takes the mask from its observation, or as `mask=`. It needs no `MaskSplitterNetwork`, under
    which PPO takes only a `DistributionNetwork`.
    """
    return _wrapped(None, None, actor, is_critic=False)


def after_encoder(encoder: network.Network, body: network.Network) -> network.Network:
    """Returns a network in which `body` reads what `encoder` gives. Either may be recurrent."""
    return _wrapped(encoder.input_tensor_spec, encoder, body, is_critic=False)


def _wrapped(
    specs: Nest, encoder: network.Network | None, body: network.Network, is_critic: bool
) -> network.Network:
    kind = _PreprocessedActor if isinstance(body, network.DistributionNetwork) else _Preprocessed
    return kind(specs, encoder, body, is_critic, body.name)


def _is_for_critic(specs: Nest, layers: Nest) -> bool:
    """Whether the specs are (observation, action), and not an observation."""

    def outline(structure: Nest) -> object:
        if isinstance(structure, Mapping):
            return {key: outline(part) for key, part in structure.items()}
        return [*map(outline, structure)] if isinstance(structure, (tuple, list)) else None

    expected, found = outline(layers), outline(specs)
    if found != expected and not (isinstance(found, list) and found[:-1] == [expected]):
        raise ValueError(
            f"with_preprocessing: expected specs nested as the layers are, {expected}, or a "
            f"pair of those and the action's, found {found}. Pass the adapted env's "
            "observation spec, after mask_splitter if it has a mask."
        )
    return found != expected


class _Preprocessed(network.Network):
    """A network that obeys a mask, behind an encoder of its observation if it has one."""

    def __init__(
        self,
        specs: Nest,
        encoder: network.Network | None,
        body: network.Network,
        is_critic: bool,
        name: str,
    ) -> None:
        state_spec = encoder.state_spec if encoder and encoder.state_spec else body.state_spec
        network.Network.__init__(self, specs, state_spec, name)
        self._encoder, self._body, self._is_critic = encoder, body, is_critic

    def copy(self, **keywords: object) -> _Preprocessed:
        """Returns a copy with weights of its own, as a target network needs."""
        parts = {"encoder": self._encoder and self._encoder.copy(), "body": self._body.copy()}
        copied: _Preprocessed = super().copy(**{**parts, **keywords})
        return copied

    def call(
        self,
        observation: Nest,
        step_type: Array = (),
        network_state: Nest = (),
        training: bool = False,
        mask: Array | None = None,
    ) -> tuple[Nest, Nest]:
        if self._encoder is None and isinstance(observation, Mapping) and MASK_KEY in observation:
            observation, mask = mask_splitter(observation)
        seen = observation[0] if self._is_critic else observation
        state = network_state

        def run(part: network.Network, inputs: Nest) -> Nest:
            nonlocal state
            given = state if part.state_spec else ()
            outputs, new = part(inputs, step_type=step_type, network_state=given, training=training)
            state = new if part.state_spec else state
            return outputs

        features = seen if self._encoder is None else run(self._encoder, seen)
        outputs = run(self._body, (features, observation[1]) if self._is_critic else features)
        return _masked(outputs, mask) if tf.is_tensor(mask) else outputs, state


class _PreprocessedActor(_Preprocessed, network.DistributionNetwork):
    """PPO reads the `output_spec` of a network of this kind."""

    @property
    def output_spec(self) -> Nest:
        return self._body.output_spec


def _masked(distributions: Nest, mask: Array) -> Nest:
    """Applies a mask, which covers their values end to end, to categorical distributions."""
    parts = tf.nest.flatten(distributions)
    logits: list[Array] = [
        x.logits_parameter() if hasattr(x, "logits_parameter") else None for x in parts
    ]
    sizes = [0 if each is None else each.shape[-1] for each in logits]
    if not all(sizes) or sum(sizes) != mask.shape[-1]:
        raise ValueError(
            f"mask: expected one entry for each of the discrete values {sizes}, found "
            f"{mask.shape[-1]}. Only dqn and c51 can obey a mask of combinations, through their "
            "observation_and_action_constraint_splitter."
        )
    masks = tf.split(tf.cast(mask, tf.float32), sizes, axis=-1)  # TFLite cannot split bools
    masked = [
        part.copy(logits=tf.where(allowed != 0, each, each.dtype.min), probs=None)
        for part, each, allowed in zip(parts, logits, masks, strict=True)
    ]
    return tf.nest.pack_sequence_as(distributions, masked)
