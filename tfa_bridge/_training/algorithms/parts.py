"""The stock networks and optimisers, fitted to an env. Unlike its siblings, it needs TensorFlow."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ddpg.critic_network import CriticNetwork
from tf_agents.networks.network import Network
from tf_agents.policies import TFPolicy
from tf_agents.specs import tensor_spec
from tf_agents.trajectories import TimeStep

from ..._agents import AdaptedEnvironment, Nest, mask_splitter, with_preprocessing
from ..._agents.networks import after_encoder
from ..._spaces import nest
from ..._spaces.errors import show
from ..._spaces.masks import MASK_KEY
from ..board import BoardEncoder
from ..dense import MOST_WEIGHTS, DensePolicy, Range
from ..exploration import Noise
from ..policies import ArrayPolicy, CompiledPolicy, StandIns
from ..recurrent import MemoryEncoder, Start
from ..returns import ReturnScale
from .base import MOST_COUNTED, OF_THE_LOOP, Algorithm, Offline, OffPolicy, Remembering
from .dqn import DQN

# A network, or a function of the observation's and the action's specs that builds one.
NetworkMaker: TypeAlias = Network | Callable[[Nest, Nest], Network]
Networks: TypeAlias = NetworkMaker | Mapping[str, NetworkMaker] | None
AgentBuilder: TypeAlias = Callable[[TimeStep, Nest], agents.TFAgent]


class Parts:
    """What an algorithm builds its agent from: the specs, the networks and the optimisers.

    Attributes:
        defaults: The default networks that it has built, by their role.
        starts: One for each of them that has memory.
        rate: The learning rate, which no checkpoint holds.
        updates: How many this process has made, by which a copy of the weights knows its age.
        is_first_format: The run was begun in a folder of format 1, and goes on as it began: at a
            constant rate, with rewards as they are, and with new noise at each step.
    """

    def __init__(
        self,
        env: AdaptedEnvironment,
        settings: Algorithm,
        networks: Networks = None,
        build_agent: AgentBuilder | None = None,
    ) -> None:
        self.env, self.settings, self._build_agent = env, settings, build_agent
        self.is_own = build_agent is not None  # the agent is the user's
        self.is_pretrained = False  # it starts from another run's weights, with no random phase
        self.specs = tensor_spec.from_spec((env.time_step_spec(), env.action_spec()))
        self.action = self.specs[1]
        self.splitter = mask_splitter if env._plan.observations.has_mask else None
        observation = self.specs[0].observation
        self.seen = self.splitter(observation)[0] if self.splitter else observation
        adapting = env._plan.observations.options
        self.is_first_format = adapting.encoding == 1
        self._scales_rewards = adapting.normalize and not self.is_first_format
        self.memory = settings.memory if isinstance(settings, Remembering) else 0
        self._window = settings.board_window if isinstance(settings, Remembering) else 0
        if self._window > board_side(env):
            raise ValueError(
                f"settings: a board_window of {self._window} needs an observation that is one "
                "array of rows, columns and planes, with sides at least that long. Leave it out."
            )
        if self.memory and (networks or build_agent):
            raise ValueError(
                "settings: memory is built into train's own networks. Leave out either it, or "
                "network and build_agent."
            )
        self.rate = tf.Variable(0.0, trainable=False, name="learning_rate")
        self.defaults: dict[str, Network] = {}
        self.starts: list[Start] = []
        self.updates = 0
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
        _require_trainable(agent, self.settings, bool(self.memory))
        # C51's grid is in the env's units, and its loss knows only the places on it.
        is_scaled = self._scales_rewards and not isinstance(agent, agents.CategoricalDqnAgent)
        gamma = getattr(agent, "_gamma", getattr(agent, "_discount_factor", self.settings.gamma))
        size = self.settings.RETURNS[is_continuous(self.env)]
        self.returns = ReturnScale(float(gamma), is_scaled * size)
        if is_scaled:
            agent._return_scale = self.returns  # for checkpoints
        if agent.train_step_counter is tf.compat.v1.train.get_global_step():
            agent.train_step_counter.assign(0)  # an earlier run of the process has counted on it
        twin = getattr(agent, "_critic_network_2", None) if "critic" in self.defaults else None
        for network in filter(None, [*self.defaults.values(), twin]):
            _spread_biases(network)
        agent.initialize()
        return agent

    def unused_settings(self, agent: agents.TFAgent) -> set[str]:
        """Names the settings that do nothing, since the user's agent has its own."""
        if not self.is_own:
            return set()
        is_whole = isinstance(agent, agents.PPOAgent) and not takes_minibatches(agent)
        return vars(self.settings).keys() - OF_THE_LOOP | (
            {"batch_size", "epochs"} if is_whole else set()
        )

    def random_share(self, steps: int) -> float:
        """Gives the share of the actions that are random after so many steps."""
        # A trained policy fills the replay table itself, and explores as at a long run's end.
        return self.settings.random_share(
            self.is_own, MOST_COUNTED if self.is_pretrained else steps
        )

    def on_arrays(
        self,
        policy: TFPolicy,
        lanes: int,
        random: np.random.Generator,
        noise: Noise | None,
        weights: StandIns | None = None,
    ) -> ArrayPolicy:
        """Gives the fastest stand-in for a policy, which without `noise` is the greedy one."""
        dense = self.dense_policy(noise, weights)
        return dense or CompiledPolicy(policy, lanes, random, self.settings.xla, weights)

    def dense_policy(
        self, noise: Noise | None, weights: StandIns | None = None
    ) -> DensePolicy | None:
        """Gives the agent's policy in NumPy, if its networks are ours, dense and small."""
        plan = self.env._plan.observations
        if self.is_own or self._networks or self.memory or plan.channels or self._window:
            return None
        variables, head = self.settings.twin(self)
        if sum(x.shape.num_elements() for x in variables) > MOST_WEIGHTS:
            return None
        mask_place = nest.leaves(plan.outer).index(plan.outer[MASK_KEY]) if plan.has_mask else None
        variables = [weights[id(x)] for x in variables] if weights else variables
        return DensePolicy((variables, head), mask_place, noise)

    def network(self, role: str, default: Callable[..., Network], **shared: object) -> Network:
        """Gives the user's network for a role, or else builds the default one on the env's inputs.

        A network that the user gave by itself takes the first role that the algorithm asks for.
        `default` takes an input's spec and `fc_layer_params`, and a memory's encoder `shared` too.
        """
        self._roles.append(role)
        given = self._networks
        given = given.get(role) if isinstance(given, Mapping) else self._roles == [role] and given
        if given is None or given is False:
            self.defaults[role] = self._default(default, shared)
            return self.defaults[role]
        is_function = callable(given) and not isinstance(given, tf.keras.layers.Layer)
        network = given(self.seen, self.action) if is_function else given
        if not isinstance(network, Network):
            raise TypeError(
                f"network: expected a TF-Agents Network as the {role}, or a function of the "
                f"observation's and the action's specs that builds one, found {show(network)}. "
                "Put Keras layers into tf_agents.networks.Sequential."
            )
        return network

    def _default(self, build: Callable[..., Network], shared: dict[str, object]) -> Network:
        inputs, layers = {**self.env.network_inputs(), **shared}, self.settings.layers
        if self._window:
            layer = BoardEncoder(self._window)
            inputs["preprocessing_layers"] = nest.map_leaves(lambda _: layer, self.seen)
        if not self.memory:
            return build(self.seen, fc_layer_params=layers, **inputs)
        self.starts.append(start := Start())
        encoder = MemoryEncoder(self.seen, self.memory, start, fc_layer_params=layers[:1], **inputs)
        body = build(encoder.create_variables(), fc_layer_params=layers[1:], **shared)
        return after_encoder(encoder, body)

    def actor(self, default: Callable[..., Network], **shared: object) -> Network:
        """Gives the user's actor, or else one of the default class."""
        return self.network("actor", partial(default, output_tensor_spec=self.action), **shared)

    def action_critic(self) -> Network:
        """Gives the user's critic of an observation and a continuous action, or the default one."""

        def default(seen: Nest, fc_layer_params: tuple[int, ...], **inputs: Nest) -> Network:
            build = with_preprocessing(_UnitActionCritic)
            return build((seen, self.action), joint_fc_layer_params=fc_layer_params, **inputs)

        return self.network("critic", default)

    def optimizer(self) -> tf.keras.optimizers.legacy.Adam:
        """Makes an optimiser with the run's learning rate."""
        rate = self.rate  # behind a function, it stays out of checkpoints
        return tf.keras.optimizers.legacy.Adam(lambda: rate.read_value(), epsilon=1e-5)


def _spread_biases(network: Network) -> None:
    """Draws the hidden ReLUs' biases. At 0, all are dead for an observation at its mean."""
    for layer in network._flatten_layers():
        if isinstance(layer, tf.keras.layers.Dense) and layer.activation.__name__ == "relu":
            reach = layer.kernel.shape[0] ** -0.5
            layer.bias.assign(tf.random.uniform(layer.bias.shape, -reach, reach))


def is_continuous(env: AdaptedEnvironment) -> bool:
    """Tells whether all of the agent's action is."""
    return all(spec.dtype.kind == "f" for spec in nest.leaves(env.action_spec()))


def board_side(env: AdaptedEnvironment) -> int:
    """Gives the shorter side, if all that a network sees is one array with three axes, else 0."""
    plan = env._plan.observations
    leaf, *others = nest.leaves(mask_splitter(plan.outer)[0] if plan.has_mask else plan.outer)
    return min(leaf.shape[:2]) if len(leaf.shape) == 3 and not (others or plan.channels) else 0


def takes_minibatches(agent: agents.PPOAgent) -> bool:
    """Tells whether it is given advantages. One that works them out takes whole rollouts."""
    return "advantage" in agent.training_data_spec.policy_info


def _require_trainable(agent: object, settings: Algorithm, has_memory: bool) -> None:
    if not isinstance(agent, agents.TFAgent):
        raise TypeError(f"build_agent: expected it to return a TFAgent, found {show(agent)}.")
    if has_memory:
        return
    if tf.nest.flatten(agent.collect_policy.policy_state_spec):
        raise ValueError(
            "train takes no recurrent network but its own, since a stock agent would forget all "
            "that came before each batch. Pass settings={'memory': 64}, say, or stack=4."
        )
    is_ppo, found = isinstance(agent, agents.PPOAgent), type(agent).__name__
    fits = agent.train_sequence_length if isinstance(settings, (OffPolicy, Offline)) else is_ppo
    if not fits and not (
        isinstance(settings, Offline) and isinstance(agent, agents.BehavioralCloningAgent)
    ):
        fix = "Name its kind as agent=, such as 'ppo', 'dqn' or 'sac'."
        if not is_ppo and not agent.train_sequence_length:
            fix = "It learns from whole episodes, so train it in a loop of your own."
        raise ValueError(
            f"build_agent: expected an agent that learns as {type(settings).__name__.lower()} "
            f"does, found {found}. {fix}"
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
        (observation, action), bounds = inputs, Range(self.input_tensor_spec[1])
        unit = (action - bounds.middle) / bounds.half
        return super().call((observation, unit), step_type, network_state, training)  # type: ignore[no-any-return]
