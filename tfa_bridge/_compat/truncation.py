"""Repairs that carry a time-out, which is a LAST that keeps its discount, to the stock learners.

Each one calls the stock code and changes only what a time-out touches.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial, wraps
from typing import Any
from weakref import WeakKeyDictionary

import tensorflow as tf
from tf_agents import agents
from tf_agents.agents.tf_agent import LossInfo
from tf_agents.trajectories import TimeStep, Trajectory, Transition, trajectory
from tf_agents.utils import value_ops

_Function = Callable[..., Any]

# Not an attribute of the agent, so that its checkpoints stay as stock writes them.
_has_met_time_out: WeakKeyDictionary[agents.TFAgent, tf.Variable] = WeakKeyDictionary()


def truncation_repairs() -> Iterator[tuple[str, str, _Function]]:
    """The module under `tf_agents`, the attribute in it, and the replacement."""
    n_step = _around(trajectory.to_n_step_transition, _n_step_transition)
    yield "trajectories.trajectory", "to_n_step_transition", n_step
    yield "trajectories", "to_n_step_transition", n_step
    yield (
        "agents.ppo.ppo_agent",
        "PPOAgent.compute_return_and_advantage",
        _around(agents.PPOAgent.compute_return_and_advantage, _ppo_return_and_advantage),
    )
    yield (
        "agents.reinforce.reinforce_agent",
        "ReinforceAgent.total_loss",
        _around(agents.ReinforceAgent.total_loss, _reinforce_loss),
    )
    yield (
        "agents.categorical_dqn.categorical_dqn_agent",
        "CategoricalDqnAgent._loss",
        _around(agents.CategoricalDqnAgent._loss, _c51_loss),
    )


def _around(current: _Function, repair: _Function) -> _Function:
    """`repair`, with the stock function as its first argument, even if that is already patched."""
    stock = getattr(current, "stock", current)
    mended: _Function = tf.autograph.experimental.do_not_convert(partial(repair, stock))

    @wraps(stock)
    def replacement(*arguments: Any, **keywords: Any) -> Any:
        return mended(*arguments, **keywords)

    vars(replacement)["stock"] = stock
    return replacement


def _time_outs(steps: Trajectory | TimeStep) -> tf.Tensor:
    return steps.is_last() & (steps.discount > 0)


def _bootstrap(
    steps: Trajectory | TimeStep, next_values: tf.Tensor, gamma: float, decay: float = 1.0
) -> tf.Tensor:
    """What the value after a time-out adds to the return of each step that leads up to it."""
    discounts, zeros = gamma * steps.discount, tf.zeros_like(next_values)
    owed = tf.where(_time_outs(steps), discounts * next_values, zeros)
    onward = tf.where(steps.is_last(), zeros, discounts * decay)
    return value_ops.discounted_return(owed, onward, time_major=False)


def _ppo_return_and_advantage(
    stock: _Function, agent: agents.PPOAgent, next_time_steps: TimeStep, value_preds: tf.Tensor
) -> tuple[tf.Tensor, tf.Tensor]:
    # Both are linear in the rewards. Adding afterwards keeps values out of the reward normaliser.
    returns, advantages = stock(agent, next_time_steps, value_preds)
    bootstrap = partial(_bootstrap, next_time_steps, value_preds[:, 1:], agent._discount_factor)
    to_returns = to_advantages = bootstrap()
    if agent._use_gae:
        to_advantages = bootstrap(agent._lambda)
        if agent._use_td_lambda_return:
            to_returns = to_advantages
    return returns + to_returns, advantages + to_advantages


def _reinforce_loss(
    stock: _Function,
    agent: agents.ReinforceAgent,
    experience: Trajectory,
    returns: tf.Tensor,
    weights: tf.Tensor | None,
    training: bool = False,
) -> LossInfo:
    if agent._baseline:
        values, _ = agent._value_network(experience.observation, experience.step_type)
        # Where the experience stops short of the final observation, the one before stands in.
        next_values = tf.concat([values[:, 1:], values[:, -1:]], axis=1)
        returns += _bootstrap(experience, next_values, agent._gamma)
        # Stock would teach a final observation the return of the episode that follows it.
        is_dropped = experience.is_boundary() & tf.reduce_any(_time_outs(experience))
        weights = tf.cast(~is_dropped, tf.float32) * (1.0 if weights is None else weights)
    return stock(agent, experience, returns, weights, training)


def _stop_at_time_out(windows: Trajectory) -> tuple[Trajectory, tf.Tensor]:
    """Windows that end with a time-out's final frame, and which of their steps lie past it."""
    time_outs = tf.cast(_time_outs(windows), tf.int32)
    is_past = tf.cumsum(time_outs, axis=1, exclusive=True) > 0
    final = tf.reduce_sum(tf.cast(~is_past[:, :-1], tf.int32), axis=1, keepdims=True)

    def ending_there(frames: tf.Tensor) -> tf.Tensor:
        return tf.concat([frames[:, :-1], tf.gather(frames, final, batch_dims=1)], axis=1)

    stopped = windows.replace(
        step_type=ending_there(windows.step_type),
        observation=tf.nest.map_structure(ending_there, windows.observation),
        reward=tf.where(is_past, tf.zeros_like(windows.reward), windows.reward),
    )
    return stopped, is_past


def _n_step_transition(stock: _Function, trajectory: Trajectory, gamma: float) -> Transition:
    if trajectory.discount.shape[1:2] in ([0], [1], [2]) or len(trajectory.discount.shape) != 2:
        return stock(trajectory, gamma)  # one step has nothing to stop, and stock refuses the rest
    windows, is_past = _stop_at_time_out(trajectory)
    first, action, final = stock(windows, gamma)
    is_past, discounts = is_past[:, :-1], windows.discount[:, :-1]
    # As in stock, the learner multiplies by the first step's gamma itself.
    factors = tf.concat([discounts[:, :1], gamma * discounts[:, 1:]], axis=1)
    shortened = tf.reduce_prod(tf.where(is_past, tf.ones_like(factors), factors), axis=1)
    discount = tf.where(is_past[:, -1], shortened, final.discount)
    return Transition(first, action, final._replace(discount=discount))


def _c51_loss(
    stock: _Function,
    agent: agents.CategoricalDqnAgent,
    experience: Trajectory,
    td_errors_loss_fn: _Function = tf.compat.v1.losses.huber_loss,
    gamma: float = 1.0,
    *arguments: Any,
    **keywords: Any,
) -> LossInfo:
    if agent._q_network.state_spec:  # it learns from single steps, in whole sequences
        return stock(agent, experience, td_errors_loss_fn, gamma, *arguments, **keywords)
    # Unlike DQN, stock C51 learns from the step between two episodes, and so spoils the value of
    # a final observation. That step does not say how the episode ended, so the agent remembers.
    is_kept = ~(experience.is_boundary()[:, 0] & _remember_time_outs(agent, experience))
    if agent._n_step_update > 1:
        experience, is_past = _stop_at_time_out(experience)
        discount = tf.where(is_past, 1.0, gamma * experience.discount)
        experience, gamma = experience.replace(discount=discount), 1.0
    has_any = tf.reduce_any(is_kept)
    rows = tf.where(is_kept | ~has_any)[:, 0]
    experience = tf.nest.map_structure(lambda frames: tf.gather(frames, rows), experience)
    info = stock(agent, experience, td_errors_loss_fn, gamma, *arguments, **keywords)
    return info._replace(loss=info.loss * tf.cast(has_any, info.loss.dtype))


def _remember_time_outs(agent: agents.TFAgent, experience: Trajectory) -> tf.Tensor:
    """Whether the agent has met one, here or before."""
    if agent not in _has_met_time_out:
        with tf.init_scope():
            one_replica = tf.VariableAggregation.ONLY_FIRST_REPLICA
            _has_met_time_out[agent] = tf.Variable(False, trainable=False, aggregation=one_replica)
    has_met = _has_met_time_out[agent].read_value() | tf.reduce_any(_time_outs(experience))
    _has_met_time_out[agent].assign(has_met)
    return has_met
