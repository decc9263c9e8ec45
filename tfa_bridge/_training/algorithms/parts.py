"""The stock networks and optimisers, fitted to an env. Unlike its siblings, it needs TensorFlow."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.networks.network import Network
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from ..._agents import AdaptedEnvironment, Nest, mask_splitter, with_preprocessing
from ..._spaces.errors import show
from .base import Algorithm, OffPolicy
from .dqn import DQN

# A network, or a function of the observation's and the action's specs that builds one.
NetworkMaker: TypeAlias = Network | Callable[[Nest, Nest], Network]
Networks: TypeAlias = NetworkMaker | Mapping[str, NetworkMaker] | None
AgentBuilder: TypeAlias = Callable[[TimeStep, Nest], agents.TFAgent]


class Parts:
    """What an algorithm builds its agent from: the specs, the networks and the optimisers."""

    def __init__(
        self,
        env: AdaptedEnvironment,
        settings: Algorithm,
        networks: Networks = None,
        build_agent: AgentBuilder | None = None,
    ) -> None:
        self.env, self.settings, self._build_agent = env, settings, build_agent
        self.is_own = build_agent is not None  # the agent is the user's
        self.specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
        self.action = self.specs[1]
        self.splitter = mask_splitter if env._plan.observations.has_mask else None
        observation = self.specs[0].observation
        self.seen = self.splitter(observation)[0] if self.splitter else observation
        self.epsilon = tf.Variable(1.0, trainable=False, name="epsilon")
        # By default every agent of the process would share the global step.
        self.counter = tf.Variable(0, trainable=False, dtype=tf.int64, name="train_step")
        self._networks, self._roles = networks, list[str]()

    def agent(self) -> agents.TFAgent:
        """Builds the user's agent or the algorithm's, and refuses one that cannot be trained."""
        build = self._build_agent
        agent = build(*self.specs) if build else self.settings.build(self)
        given = self._networks if isinstance(self._networks, Mapping) else {}
        if unused := [role for role in given if role not in self._roles]:
            raise ValueError(f"network: expected the keys {self._roles}, found {unused[0]!r}.")
        _require_trainable(agent, self.settings)
        if agent.train_step_counter is tf.compat.v1.train.get_global_step():
            agent.train_step_counter.assign(0)  # an earlier run of the process has counted on it
        agent.initialize()
        return agent

    def network(self, role: str, default: Callable[..., Network]) -> Network:
        """Gives the user's network for a role, or else builds the default one on the env's inputs.

        A network that the user gave by itself takes the first role that the algorithm asks for.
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

    def actor(self, default: Callable[..., Network], **keywords: object) -> Network:
        """Gives the user's actor, or else one of the default class."""
        return self.network("actor", partial(default, self.seen, self.action, **keywords))

    def action_critic(self) -> Network:
        """Gives the user's critic of an observation and a continuous action, or the default one."""
        specs, layers = (self.seen, self.action), self.settings.layers
        default = with_preprocessing(_UnitActionCritic)
        return self.network("critic", partial(default, specs, joint_fc_layer_params=layers))

    def optimizer(self) -> tf.keras.optimizers.legacy.Adam:
        """Makes an optimiser with the run's learning rate."""
        # As a function, the rate stays out of checkpoints, so a resumed run can change it.
        rate = self.settings.learning_rate
        return tf.keras.optimizers.legacy.Adam(lambda: rate, epsilon=1e-5)


def _require_trainable(agent: object, settings: Algorithm) -> None:
    if not isinstance(agent, agents.TFAgent):
        raise TypeError(f"build_agent: expected it to return a TFAgent, found {show(agent)}.")
    if tf.nest.flatten(agent.collect_policy.policy_state_spec):
        raise ValueError(
            "train takes no recurrent network, since it learns from steps out of order. Pass "
            "stack=4, say, to let the agent see earlier observations."
        )
    is_ppo, found = isinstance(agent, agents.PPOAgent), type(agent).__name__
    if not (agent.train_sequence_length if isinstance(settings, OffPolicy) else is_ppo):
        raise ValueError(
            f"build_agent: expected an agent that learns as {type(settings).__name__.lower()} "
            f"does, found {found}. Name its kind as agent=, such as 'ppo', 'dqn' or 'sac'."
        )
    is_dqn = isinstance(agent, agents.DqnAgent) and not isinstance(
        agent, agents.CategoricalDqnAgent
    )
    if isinstance(settings, DQN) and settings.prioritized and not is_dqn:
        raise ValueError(f"settings: prioritized needs a DqnAgent, found {found}.")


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
        half = half_range(spec)
        unit = (action - np.float32(spec.minimum + half)) / np.where(half > 0, half, np.float32(1))
        return super().call((observation, unit), step_type, network_state, training)  # type: ignore[no-any-return]


def half_range(spec: tensor_spec.BoundedTensorSpec) -> np.ndarray:
    """Gives half the distance between the bounds of each element of an action."""
    return np.broadcast_to((spec.maximum - spec.minimum) / 2, spec.shape).astype(np.float32)
