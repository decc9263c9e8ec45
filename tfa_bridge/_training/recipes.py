"""One recipe for each agent: its stock networks, fitted to the env, and its arguments."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ddpg.actor_network import ActorNetwork
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.agents.dqn.dqn_agent import DdqnAgent
from tf_agents.agents.sac.sac_agent import std_clip_transform
from tf_agents.agents.sac.tanh_normal_projection_network import TanhNormalProjectionNetwork
from tf_agents.networks.actor_distribution_network import ActorDistributionNetwork
from tf_agents.networks.categorical_q_network import CategoricalQNetwork
from tf_agents.networks.mask_splitter_network import MaskSplitterNetwork
from tf_agents.networks.network import Network
from tf_agents.networks.normal_projection_network import NormalProjectionNetwork
from tf_agents.networks.q_network import QNetwork
from tf_agents.networks.value_network import ValueNetwork
from tf_agents.specs import tensor_spec

from .._agents.adapted import AdaptedEnvironment
from .._agents.networks import obeying_mask, with_preprocessing
from .._agents.observations import mask_splitter
from .._agents.ops import Nest
from .._spaces.errors import show
from .settings import Settings

# A network, or a function of the observation's and the action's specs that builds one.
NetworkMaker: TypeAlias = Network | Callable[[Nest, Nest], Network]
Networks: TypeAlias = NetworkMaker | Mapping[str, NetworkMaker] | None


class Parts:
    """What a recipe builds an agent from."""

    def __init__(
        self, env: AdaptedEnvironment, settings: Settings, networks: Networks, epsilon: tf.Variable
    ) -> None:
        self.env, self.settings, self.epsilon = env, settings, epsilon
        self.specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
        self.action = self.specs[1]
        self.splitter = mask_splitter if env._plan.observations.has_mask else None
        observation = self.specs[0].observation
        self.seen = self.splitter(observation)[0] if self.splitter else observation
        self.layers = tuple(settings["layers"])
        # By default every agent of the process would share the global step.
        self.counter = tf.Variable(0, trainable=False, dtype=tf.int64, name="train_step")
        self._networks, self._roles = networks, list[str]()

    def network(self, role: str, default: Callable[..., Network]) -> Network:
        """Gives the user's network for a role, or else builds the default one on the env's inputs.

        A network that the user gave by itself takes the first role that the recipe asks for.
        """
        self._roles.append(role)
        given = self._networks
        given = given.get(role) if isinstance(given, Mapping) else self._roles == [role] and given
        if given is None or given is False:
            return default(**self.env.network_inputs())
        is_function = callable(given) and not isinstance(given, tf.keras.layers.Layer)
        network = given(self.seen, self.action) if is_function else given
        if not isinstance(network, Network):
            raise TypeError(
                f"network: expected a TF-Agents Network as the {role}, or a function of the "
                f"observation's and the action's specs that builds one, found {show(network)}. "
                "Put Keras layers into tf_agents.networks.Sequential."
            )
        return network

    def require_all_used(self) -> None:
        """Refuses a network that was given for a role which the agent does not have."""
        given = self._networks if isinstance(self._networks, Mapping) else {}
        if unused := [role for role in given if role not in self._roles]:
            raise ValueError(f"network: expected the keys {self._roles}, found {unused[0]!r}.")

    def optimizer(self) -> tf.keras.optimizers.legacy.Adam:
        # As a function, the rate stays out of checkpoints, so a resumed run can change it.
        rate = self.settings["learning_rate"]
        return tf.keras.optimizers.legacy.Adam(lambda: rate, epsilon=1e-5)


def _ppo(parts: Parts) -> agents.TFAgent:
    settings = parts.settings
    shared = {"fc_layer_params": parts.layers, "activation_fn": tf.tanh}

    def projection(spec: tensor_spec.BoundedTensorSpec) -> Network:
        half = _half_range(spec)
        return NormalProjectionNetwork(
            spec, init_means_output_factor=0.01, std_transform=lambda x: 0.6 * half * tf.exp(x)
        )

    default = partial(ActorDistributionNetwork, continuous_projection_net=projection, **shared)
    actor = parts.network("actor", partial(default, parts.seen, parts.action))
    value = parts.network("critic", partial(ValueNetwork, parts.seen, **shared))
    if parts.splitter:
        actor = obeying_mask(actor)
        value = MaskSplitterNetwork(mask_splitter, value)
    return agents.PPOClipAgent(
        *parts.specs,
        parts.optimizer(),
        actor,
        value,
        importance_ratio_clipping=settings["clip"],
        lambda_value=settings["gae_lambda"],
        discount_factor=settings["gamma"],
        entropy_regularization=settings["entropy"],
        gradient_clipping=settings["max_gradient_norm"],
        num_epochs=1,  # each call gets one minibatch
        use_gae=True,
        use_td_lambda_return=True,
        normalize_rewards=False,
        normalize_observations=False,
        compute_value_and_advantage_in_train=False,
        update_normalizers_in_train=False,
        train_step_counter=parts.counter,
    )


def _q_learning(parts: Parts) -> dict[str, object]:
    settings = parts.settings
    return {
        "optimizer": parts.optimizer(),
        "observation_and_action_constraint_splitter": parts.splitter,
        "epsilon_greedy": parts.epsilon,
        "n_step_update": settings["n_step"],
        "target_update_period": settings["target_every"],
        "gamma": settings["gamma"],
        "gradient_clipping": settings["max_gradient_norm"],
        "train_step_counter": parts.counter,
    }


def _dqn(parts: Parts) -> agents.TFAgent:
    default = partial(QNetwork, parts.seen, parts.action, fc_layer_params=parts.layers)
    return DdqnAgent(*parts.specs, parts.network("q", default), **_q_learning(parts))


def _c51(parts: Parts) -> agents.TFAgent:
    settings, specs = parts.settings, (parts.seen, parts.action)
    default = partial(CategoricalQNetwork, *specs, settings["atoms"], fc_layer_params=parts.layers)
    return agents.CategoricalDqnAgent(
        *parts.specs,
        parts.network("q", default),
        min_q_value=settings["min_return"],
        max_q_value=settings["max_return"],
        **_q_learning(parts),
    )


class _UnitActionCritic(CriticNetwork):
    """Stock's critic, which sees each action on a scale from -1 to 1, whatever its bounds."""

    def call(
        self,
        inputs: tuple[Nest, tf.Tensor],
        step_type: Nest = (),
        network_state: Nest = (),
        training: bool = False,
    ) -> tuple[tf.Tensor, Nest]:
        (observation, action), spec = inputs, self.input_tensor_spec[1]
        half = _half_range(spec)
        unit = (action - np.float32(spec.minimum + half)) / np.where(half > 0, half, np.float32(1))
        return super().call((observation, unit), step_type, network_state, training)  # type: ignore[no-any-return]


def _control(parts: Parts, actor: Callable[..., Network]) -> dict[str, object]:
    critic = partial(
        with_preprocessing(_UnitActionCritic),
        (parts.seen, parts.action),
        joint_fc_layer_params=parts.layers,
    )
    actor = partial(actor, parts.seen, parts.action, fc_layer_params=parts.layers)
    return {
        "actor_network": parts.network("actor", actor),
        "critic_network": parts.network("critic", critic),
        "actor_optimizer": parts.optimizer(),
        "critic_optimizer": parts.optimizer(),
        "target_update_tau": parts.settings["tau"],
        "td_errors_loss_fn": tf.math.squared_difference,
        "gamma": parts.settings["gamma"],
        "train_step_counter": parts.counter,
    }


def _sac(parts: Parts) -> agents.TFAgent:
    projection = partial(TanhNormalProjectionNetwork, std_transform=std_clip_transform)
    actor = partial(ActorDistributionNetwork, continuous_projection_net=projection)
    # The usual target is for actions from -1 to 1, and stock's entropy is in the env's own units.
    entropy = float(np.sum(np.log(_half_range(parts.action)) - 1))
    return agents.SacAgent(
        *parts.specs,
        alpha_optimizer=parts.optimizer(),
        target_entropy=entropy,
        **_control(parts, actor),
    )


def _td3(parts: Parts) -> agents.TFAgent:
    half = _half_range(parts.action)
    return agents.Td3Agent(
        *parts.specs,
        exploration_noise_std=parts.settings["noise"] * half,
        target_policy_noise=0.2 * half,
        target_policy_noise_clip=0.5 * half,
        actor_update_period=2,
        target_update_period=2,
        **_control(parts, with_preprocessing(ActorNetwork)),
    )


def _half_range(spec: tensor_spec.BoundedTensorSpec) -> np.ndarray:
    return np.broadcast_to((spec.maximum - spec.minimum) / 2, spec.shape).astype(np.float32)


RECIPES: dict[str, Callable[[Parts], agents.TFAgent]] = {
    "ppo": _ppo,
    "dqn": _dqn,
    "c51": _c51,
    "sac": _sac,
    "td3": _td3,
}
