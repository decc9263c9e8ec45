"""Drivers that count an episode of a game once, and not again for each idle step after it.

A driver counts an episode at the step that starts at its LAST. An idle lane repeats LAST, so each
repair takes back the steps that start at a repeat.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

import tensorflow as tf
from tf_agents.drivers.dynamic_episode_driver import DynamicEpisodeDriver
from tf_agents.drivers.py_driver import PyDriver
from tf_agents.drivers.tf_driver import TFDriver
from tf_agents.trajectories import PolicyStep, TimeStep

from .changes import Replacement
from .idle_lanes import idle_among
from .overlay import Function, Overlay, around


def changes() -> Iterator[Replacement]:
    """Gives a replacement for each of the three drivers that count episodes."""
    body = around(DynamicEpisodeDriver._loop_body_fn, _dynamic_loop_body)
    yield "drivers.dynamic_episode_driver", "DynamicEpisodeDriver._loop_body_fn", body
    yield "drivers.py_driver", "PyDriver.run", around(PyDriver.run, _py_run)
    yield "drivers.tf_driver", "TFDriver.run", around(TFDriver.run, _tf_run)


def _repeats(time_step: TimeStep) -> Any:
    return idle_among(time_step.is_last(), time_step.discount)


def _dynamic_loop_body(stock: Function, driver: DynamicEpisodeDriver) -> Function:
    stock_body = stock(driver)

    def body(counter: tf.Tensor, time_step: TimeStep, policy_state: object) -> list[object]:
        counter, *rest = stock_body(counter, time_step, policy_state)
        return [counter - tf.cast(_repeats(time_step), counter.dtype), *rest]

    return body


def _py_run(stock: Function, driver: PyDriver, *args: object, **kwargs: object) -> object:
    if not _may_miscount(driver) or not driver._end_episode_on_boundary:
        return stock(driver, *args, **kwargs)

    def raise_the_limit(transition: tuple[TimeStep, PolicyStep, TimeStep]) -> None:
        vars(patient)["_max_episodes"] = patient._max_episodes + np.sum(_repeats(transition[0]))

    patient = Overlay(
        driver, _transition_observers=[*driver._transition_observers, raise_the_limit]
    )
    return stock(patient, *args, **kwargs)


def _tf_run(
    stock: Function, driver: TFDriver, time_step: TimeStep, policy_state: object = ()
) -> object:
    if not _may_miscount(driver):
        return stock(driver, time_step, policy_state)
    # Each lane's step counts toward one of the two limits, so with these stock takes one step.
    one_step = Overlay(driver, _max_steps=1, _max_episodes=1)

    def goes_on(steps: tf.Tensor, episodes: tf.Tensor, *_: object) -> tf.Tensor:
        return (steps < driver._max_steps) & (episodes < driver._max_episodes)

    def step(steps: tf.Tensor, episodes: tf.Tensor, now: TimeStep, state: object) -> object:
        steps += tf.math.count_nonzero(~now.is_last(), dtype=tf.float32)
        episodes += tf.math.count_nonzero(now.is_last() & ~_repeats(now), dtype=tf.float32)
        return steps, episodes, *stock(one_step, now, state)

    start = tf.zeros(()), tf.zeros(()), time_step, policy_state
    return tuple(tf.while_loop(goes_on, step, start, parallel_iterations=1)[2:])


def _may_miscount(driver: PyDriver | TFDriver) -> bool:
    """Whether it counts episodes in a batch. A lane is idle only while another plays."""
    return bool(driver._max_episodes < np.inf and (driver.env.batch_size or 1) > 1)
