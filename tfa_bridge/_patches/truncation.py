"""Repairs that make the stock learners handle the ends of episodes correctly.

A time-out is a LAST that keeps its discount, and the learner must bootstrap there. A boundary step
starts at a LAST, so no action of the agent caused it. An idle step is a boundary step of a lane
that waits for the other agents of a game.

Each repair gives stock's results on experience with no time-out and no idle step, but for GAE on a
rollout that stops within an episode. A loss masks steps and never removes them, so that its shapes
stay static for XLA.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from operator import attrgetter

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.ppo import ppo_agent
from tf_agents.agents.reinforce import reinforce_agent
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.networks.network import Network
from tf_agents.train.ppo_learner import PPOLearner
from tf_agents.trajectories import TimeStep, Trajectory, Transition
from tf_agents.utils import common, composite, value_ops

from .idle_lanes import idle_among, is_idle
from .overlay import Function, Overlay, UnsavedVariable, around


def truncation_repairs() -> Iterator[tuple[str, str, Function]]:
    """Yields the module under `tf_agents`, the attribute in it, and the replacement."""
    repairs: list[tuple[str, str, Function]] = [
        ("trajectories.trajectory", "to_n_step_transition", _n_step_transition),
        ("trajectories", "to_n_step_transition", _n_step_transition),
        ("agents", "CategoricalDqnAgent._loss", _c51_loss),
        ("agents", "ReinforceAgent.total_loss", _reinforce_loss),
        ("agents", "PPOAgent.compute_return_and_advantage", _ppo_return_and_advantage),
        ("agents", "PPOAgent.compute_advantages", _ppo_advantages),
        ("agents", "PPOAgent._train", _ppo_train),
        ("train.ppo_learner", "PPOLearner._update_normalizers", _ppo_learner_normalizers),
        *(("agents", f"{kind}Agent.critic_loss", _critic_loss) for kind in ("Sac", "Td3", "Ddpg")),
        *(("agents", f"{kind}Agent.actor_loss", _actor_loss) for kind in ("Sac", "Td3", "Ddpg")),
        ("agents", "SacAgent.alpha_loss", partial(_actor_loss, is_for_alpha=True)),
        *(
            ("agents", f"{kind}Agent._train", _without_idle_steps)
            for kind in ("CqlSac", "BehavioralCloning")
        ),
    ]
    for module, name, repair in repairs:
        yield module, name, around(attrgetter(name)(import_module(f"tf_agents.{module}")), repair)


def _kept_steps(agent: agents.TFAgent, is_boundary: tf.Tensor, signs: tf.Tensor) -> tf.Tensor:
    """Returns the steps to learn from: all, until the agent has seen one of `signs` be true.

    From then on boundary steps are left out. The agent has to remember, since a sampled boundary
    step does not say what came before it.
    """
    if not hasattr(agent, "_skips_boundaries"):
        agent._skips_boundaries = UnsavedVariable(False)
    skips = agent._skips_boundaries.variable.read_value() | tf.reduce_any(signs)
    agent._skips_boundaries.variable.assign(skips)
    return ~(is_boundary & skips)


def _time_outs(steps: Trajectory | TimeStep) -> tf.Tensor:
    return steps.is_last() & (steps.discount > 0)


def _waiting_steps(steps: Trajectory) -> tf.Tensor:
    """Returns the boundary steps if the experience has an idle step, and otherwise none."""
    return steps.is_boundary() & tf.reduce_any(is_idle(steps.discount))


def _without_idle_steps(
    stock: Function, agent: agents.TFAgent, experience: object, *args: object, **kwargs: object
) -> LossInfo:
    """Refuses idle steps, for the agents that learn from data that the user has prepared."""
    steps = experience.next_time_step if isinstance(experience, Transition) else experience
    if isinstance(steps, (Trajectory, TimeStep)) and tf.is_tensor(steps.discount):
        is_idle_step = idle_among(tf.ones_like(steps.discount, tf.bool), steps.discount)
        if isinstance(steps, Trajectory) and agent.train_sequence_length == 2:
            is_idle_step = is_idle_step[:, :1]  # the second row only gives the next observation
        text = (
            f"{type(agent).__name__}: expected steps that were played, found idle steps of a game. "
            "Keep only the steps for which `trajectory.is_boundary()` is false."
        )
        tf.debugging.Assert(~tf.reduce_any(is_idle_step), [text])
    return stock(agent, experience, *args, **kwargs)


# DQN and C51


def _n_step_transition(stock: Function, trajectory: Trajectory, gamma: float) -> Transition:
    shape, has_step_types = trajectory.discount.shape, tf.nest.flatten(trajectory.next_step_type)
    if not has_step_types or len(shape) != 2 or shape[1] in (0, 1, 2):
        return stock(trajectory, gamma)  # there is nothing to stop, or stock refuses the shape
    windows, is_past = _stop_at_time_out(trajectory)
    first, action, final = stock(windows, gamma)
    is_past, discounts = is_past[:, :-1], windows.discount[:, :-1]
    # As in stock, the learner multiplies by the first step's gamma itself.
    factors = tf.concat([discounts[:, :1], gamma * discounts[:, 1:]], axis=1)
    shortened = tf.reduce_prod(tf.where(is_past, tf.ones_like(factors), factors), axis=1)
    discount = tf.where(is_past[:, -1], shortened, final.discount)
    return Transition(first, action, final._replace(discount=discount))


def _stop_at_time_out(windows: Trajectory) -> tuple[Trajectory, tf.Tensor]:
    """Returns windows that end with a time-out's final frame, and the steps that lie past it."""
    is_past = tf.cumsum(tf.cast(_time_outs(windows), tf.int32), axis=1, exclusive=True) > 0
    final = tf.reduce_sum(tf.cast(~is_past[:, :-1], tf.int64), axis=1)

    def ending_there(frames: tf.Tensor | tf.SparseTensor) -> tf.Tensor | tf.SparseTensor:
        if not isinstance(frames, tf.SparseTensor):
            return tf.concat([frames[:, :-1], tf.gather(frames, final[:, None], batch_dims=1)], 1)
        lanes, times = frames.indices[:, 0], frames.indices[:, 1]
        chosen = tf.sparse.retain(frames, tf.equal(times, tf.gather(final, lanes)))
        others = 1 - tf.one_hot(1, tf.size(frames.dense_shape), dtype=tf.int64)  # all axes but time
        shape = frames.dense_shape * others + (1 - others)
        last = tf.SparseTensor(chosen.indices * others, chosen.values, shape)
        joined = tf.sparse.concat(1, [composite.slice_to(frames, 1, -1), last])
        return tf.SparseTensor(joined.indices, joined.values, frames.dense_shape)

    stopped = windows.replace(
        step_type=tf.nest.map_structure(ending_there, windows.step_type),
        observation=tf.nest.map_structure(ending_there, windows.observation),
        reward=tf.where(is_past, tf.zeros_like(windows.reward), windows.reward),
    )
    return stopped, is_past


def _c51_loss(
    stock: Function,
    agent: agents.CategoricalDqnAgent,
    experience: Trajectory,
    td_errors_loss_fn: Function = tf.compat.v1.losses.huber_loss,
    gamma: float = 1.0,
    *args: object,
    **kwargs: object,
) -> LossInfo:
    # Unlike DQN, stock C51 learns from boundary steps, and so spoils a final observation's value.
    network = agent._q_network
    is_boundary = experience.is_boundary()
    is_boundary = is_boundary[:, :-1] if network.state_spec else is_boundary[:, 0]
    is_kept = _kept_steps(agent, is_boundary, _time_outs(experience) | is_idle(experience.discount))
    if agent._n_step_update > 1:
        experience, is_past = _stop_at_time_out(experience)
        discount = tf.where(is_past, tf.ones_like(experience.discount), gamma * experience.discount)
        experience, gamma = experience.replace(discount=discount), 1.0
    # Stock ignores weights. A target of zeros and constant logits make a step's loss zero instead.
    masked = Overlay(
        agent,
        _q_network=_MaskedNetwork(network, is_kept=is_kept),
        _next_q_distribution=lambda steps: _masked(
            agent._next_q_distribution(steps), tf.reshape(is_kept, [-1])
        ),
    )
    info = stock(masked, experience, td_errors_loss_fn, gamma, *args, **kwargs)
    # The mean is over the steps that are kept.
    counts = (tf.reduce_sum(tf.cast(steps, info.loss.dtype)) for steps in (~is_kept, is_kept))
    penalty = common.aggregate_losses(regularization_loss=network.losses).total_loss
    return info._replace(loss=info.loss + (info.loss - penalty) * tf.math.divide_no_nan(*counts))


class _MaskedNetwork(Overlay):
    """A network whose output is zero, and has no gradient, outside `is_kept`."""

    def __call__(self, *args: object, **kwargs: object) -> tuple[tf.Tensor, object]:
        outputs, state = self._inner(*args, **kwargs)
        return _masked(outputs, self.is_kept), state


def _masked(values: tf.Tensor, is_kept: tf.Tensor, filler: float = 0.0) -> tf.Tensor:
    """Returns `values` in the steps that are kept, which are their first axes, else `filler`."""
    inner_axes = (None,) * (len(values.shape) - len(is_kept.shape))
    return tf.where(is_kept[(..., *inner_axes)], values, tf.cast(filler, values.dtype))


# SAC, TD3 and DDPG. A recurrent one sums over time before it applies weights, so those cannot mask.


def _critic_loss(
    stock: Function,
    agent: agents.TFAgent,
    time_steps: TimeStep,
    actions: object,
    next_time_steps: TimeStep,
    *args: object,
    **kwargs: object,
) -> tf.Tensor:
    # The step after a time-out would spoil the final observation's value, which is bootstrapped.
    signs = _time_outs(next_time_steps) | is_idle(next_time_steps.discount)
    is_kept = _kept_steps(agent, time_steps.is_last(), signs)
    nothing_to_come = next_time_steps._replace(
        reward=_masked(next_time_steps.reward, is_kept),
        discount=_masked(next_time_steps.discount, is_kept),
    )
    masked = Overlay(agent, **_masked_critics(agent, is_kept))
    return stock(masked, time_steps, actions, nothing_to_come, *args, **kwargs)


def _actor_loss(
    stock: Function,
    agent: agents.TFAgent,
    time_steps: TimeStep,
    *args: object,
    is_for_alpha: bool = False,
    **kwargs: object,
) -> tf.Tensor:
    is_kept = _kept_steps(agent, time_steps.is_last(), False)

    def sample(*args: object, **kwargs: object) -> tuple[object, tf.Tensor]:  # only SAC calls it
        actions, log_probs = agent._actions_and_log_probs(*args, **kwargs)
        return actions, _masked(log_probs, is_kept, -agent._target_entropy if is_for_alpha else 0.0)

    masked = Overlay(agent, **_masked_critics(agent, is_kept), _actions_and_log_probs=sample)
    return stock(masked, time_steps, *args, **kwargs)


def _masked_critics(agent: agents.TFAgent, is_kept: tf.Tensor) -> dict[str, Network]:
    names = {"_critic_network", "_critic_network_1", "_critic_network_2"} & vars(agent).keys()
    return {name: _MaskedNetwork(getattr(agent, name), is_kept=is_kept) for name in names}


# REINFORCE and PPO


def _bootstrap(
    steps: Trajectory | TimeStep, next_values: tf.Tensor, gamma: float, decay: float = 1.0
) -> tf.Tensor:
    """Returns what the value after a time-out adds to the return of each step that leads to it."""
    discounts = gamma * steps.discount
    owed = _masked(discounts * next_values, _time_outs(steps))
    onward = _masked(discounts * decay, ~steps.is_last())
    return value_ops.discounted_return(owed, onward, time_major=False)


def _standardized(values: tf.Tensor, is_waiting: tf.Tensor, stock: Function) -> tf.Tensor:
    """Returns advantages with mean 0 and variance 1 over the steps that are not waiting."""
    mean, variance = tf.nn.weighted_moments(values, (0, 1), tf.cast(~is_waiting, values.dtype))
    ours = _masked((values - mean) * tf.math.rsqrt(variance + 1e-8), ~is_waiting)
    return tf.where(tf.reduce_any(is_waiting), ours, stock(values, axes=(0, 1)))


def _reinforce_loss(
    stock: Function,
    agent: agents.ReinforceAgent,
    experience: Trajectory,
    returns: tf.Tensor,
    weights: tf.Tensor | None,
    training: bool = False,
) -> LossInfo:
    is_dropped = is_waiting = _waiting_steps(experience)
    if agent._baseline:
        values, _ = agent._value_network(experience.observation, experience.step_type)
        # Where the experience stops short of the final observation, the one before stands in.
        next_values = tf.concat([values[:, 1:], values[:, -1:]], axis=1)
        returns = returns + _bootstrap(experience, next_values, agent._gamma)
        # Stock would teach a final observation the return of the episode that follows it.
        is_dropped |= experience.is_boundary() & tf.reduce_any(_time_outs(experience))
    weights = tf.cast(~is_dropped, tf.float32) * (1.0 if weights is None else weights)

    def advantages(returns: tf.Tensor, values: tf.Tensor | None) -> tf.Tensor:
        plain = agent._advantage_fn(returns, values)
        return _standardized(plain, is_waiting, reinforce_agent._standard_normalize)

    masked = Overlay(agent, _advantage_fn=advantages, _normalize_returns=False)
    learner = masked if agent._normalize_returns else agent
    return stock(learner, experience, returns, weights, training)


def _ppo_return_and_advantage(
    stock: Function, agent: agents.PPOAgent, next_time_steps: TimeStep, value_preds: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    # Both are linear in the rewards. Adding afterwards keeps values out of the reward normaliser.
    returns, advantages = stock(agent, next_time_steps, value_preds)
    bootstrap = partial(_bootstrap, next_time_steps, value_preds[:, 1:], agent._discount_factor)
    to_advantages = bootstrap(agent._lambda if agent._use_gae else 1.0)
    to_returns = (
        bootstrap() if agent._use_gae and not agent._use_td_lambda_return else to_advantages
    )
    return returns + to_returns, advantages + to_advantages


def _ppo_advantages(
    stock: Function,
    agent: agents.PPOAgent,
    rewards: tf.Tensor,
    returns: tf.Tensor,
    discounts: tf.Tensor,
    value_preds: tf.Tensor,
) -> tf.Tensor:
    if not agent._use_gae:
        return stock(agent, rewards, returns, discounts, value_preds)
    # Stock drops the last value, and then bootstraps from the one before it.
    values, final = value_preds[:, :-1], value_preds[:, -1]
    return value_ops.generalized_advantage_estimation(
        values, final, discounts, rewards, agent._lambda, time_major=False
    )


def _ppo_train(
    stock: Function, agent: agents.PPOAgent, experience: Trajectory, weights: tf.Tensor | None
) -> LossInfo:
    # Stock masks boundary steps in its losses, but counts them in three kinds of statistics.
    steps = agent._as_trajectory(experience)
    if agent._compute_value_and_advantage_in_train:
        steps = agent._preprocess(steps)
    advantages = _standardized(
        steps.policy_info["advantage"], _waiting_steps(steps), ppo_agent._normalize_advantages
    )
    masked = Overlay(
        agent,
        _preprocess=lambda _: steps,
        # Its fifth argument is the normalised advantages.
        get_loss=lambda *args, **kwargs: agent.get_loss(*args[:4], advantages, *args[5:], **kwargs),
        update_normalizers_in_train=False,
    )
    info = stock(masked, experience, weights)
    if agent.update_normalizers_in_train:
        _update_normalizers(agent, steps)
    return info


def _ppo_learner_normalizers(
    stock: Function, learner: PPOLearner, iterator: tf.data.Iterator
) -> tf.Tensor:
    return _update_from_samples(learner._agent, iterator, learner._num_samples)


@tf.function
def _update_from_samples(
    agent: agents.PPOAgent, samples: tf.data.Iterator, count: int
) -> tf.Tensor:
    """Updates the normalisers from `count` samples, and returns how many steps those hold."""
    total = 0
    for _ in tf.range(count):
        steps, _ = next(samples)
        _update_normalizers(agent, steps)
        total += tf.size(steps.reward)
    return total


def _update_normalizers(agent: agents.PPOAgent, steps: Trajectory) -> None:
    is_kept = ~_waiting_steps(steps)

    def kept(values: tf.Tensor) -> tf.Tensor:  # from any outer axes to the two that stock wants
        return tf.boolean_mask(values[None], is_kept[None])[None]

    def update() -> None:
        if agent._observation_normalizer:
            agent.update_observation_normalizer(tf.nest.map_structure(kept, steps.observation))
        agent.update_reward_normalizer(kept(steps.reward))

    tf.cond(tf.reduce_any(is_kept), update, lambda: None)
