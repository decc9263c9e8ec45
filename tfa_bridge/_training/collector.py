"""A run's steps as those of an env: acting, and keeping what comes of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from .._agents import RawObservations
from .._sources.layers import holds_seat
from .actor import Actor
from .algorithms import PPO, OffPolicy, Watcher
from .experience import Collected, Replay, Rollout
from .exploration import LONGEST, Noise
from .pool import RANDOM_OPENINGS, Pool
from .run import Run


@dataclass(frozen=True)
class Collector:
    """Gives each step of the actor to the watchers and to the experience."""

    actor: Actor
    experience: Collected
    watchers: Sequence[Watcher] = ()
    random_share: Callable[[int], float] = lambda steps: 0  # of the actions, after so many steps

    def start(self) -> None:
        self.refresh()
        self.actor.reset()

    def advance(self, run: Run, until: float) -> int:
        step = self.actor.step(self.random_share(run.steps))
        if step.lost is not None:
            self.experience.time_out(step.lost)
            run._history.lose(step.lost)
        run.steps += run._history.count(step)
        for watch in self.watchers:
            watch(step, run.steps)
        return self.experience.add(step, run.steps)

    def finish(self) -> int:
        return self.experience.finish(self.actor.peek())

    def refresh(self) -> None:
        self.actor.policy.refresh()


def collector_for(
    run: Run,
    random: np.random.Generator,
    total: int,
    watchers: Sequence[Watcher],
    pool: Pool | None,
) -> Collector:
    """Puts together the actor and the experience of a run that ends at `total` steps."""
    agent, parts, lanes, settings = run.agent, run._parts, run.env.batch_size, run._settings
    # In a game, the same move again and again leads nowhere.
    is_plain = parts.is_first_format or holds_seat(run.env)
    noise = Noise(random, lanes, lasts=not is_plain)
    stock = agent.collect_policy if parts.is_own else settings.collect_policy(agent)
    # Replay outlives the statistics of the moment, so it keeps observations raw.
    is_raw = isinstance(settings, OffPolicy) and run.env._stream.moments
    raw = RawObservations(run.env) if is_raw else None
    actor = Actor(
        run.env,
        parts.on_arrays(stock, lanes, random, noise),
        random,
        longest_repeat=1 if is_plain else LONGEST,
        opening_share=RANDOM_OPENINGS if pool else 0,
        checks_mask=parts.is_own,
        raw=raw,
    )
    experience: Collected
    if isinstance(settings, OffPolicy):
        experience = Replay(agent, lanes, settings, random, total, parts.returns, raw)
    else:
        assert isinstance(settings, PPO)
        experience = Rollout(agent, lanes, settings, random, total - run.steps, parts.returns)
    watchers = [parts.returns, *settings.watchers(agent, parts, noise), *watchers]
    if pool:
        pool.open(stock, parts, random, total)
        watchers.append(pool)
    return Collector(actor, experience, watchers, parts.random_share)
