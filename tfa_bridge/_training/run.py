"""What `train` and `load_run` return."""

import html
import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tf_agents.agents import TFAgent
from tf_agents.agents.ppo.ppo_policy import PPOPolicy
from tf_agents.policies import TFPolicy
from tf_agents.policies.epsilon_greedy_policy import EpsilonGreedyPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy

from .._agents import AdaptedEnvironment, Evaluation, evaluate, export_policy
from .._spaces.errors import require_whole
from .algorithms.parts import Parts
from .curve import learning_curve
from .envs import EnvSource, seed_if_possible
from .exploration import Noise
from .history import History
from .player import Player
from .policies import ArrayPolicy, CompiledPolicy
from .rival import Rival

_MOST_EVALUATION_LANES, _LONGEST_PLAYED = 10, 100_000


class Run:
    """A trained agent, with the history of its training. In Jupyter it shows the learning curve.

    Attributes:
        agent: TF-Agents' own agent.
        policy: The agent's policy without exploration, as it is now. It speaks in the values of
            `env`.
        env: The adapted env that the agent trained on. It is closed once `train` has returned, and
            that of a loaded run has only its specs and statistics.
        steps: The env steps so far, over all lanes and all calls on the folder.
        seed: The seed, which is drawn at random if none was given.
        folder: The run's folder, or None.

    Example:
        >>> import tfa_bridge
        >>> run = tfa_bridge.train("CartPole-v1", "dqn", steps=200, seed=0, progress=False)
        >>> run.history["steps"].tolist()
        [100, 200]
    """

    def __init__(
        self,
        title: str,
        agent: TFAgent,
        parts: Parts,
        judges: Callable[[], EnvSource],
        seed: int,
        folder: Path | None,
    ) -> None:
        self.agent, self.env, self._settings, self.seed = agent, parts.env, parts.settings, seed
        self._parts, self._policy_steps = parts, 0  # the second is the step of loaded weights
        self.folder, self.steps = folder, 0
        # SAC's policy samples, and so does PPO's without `greedy_eval`.
        is_sampling = agent.policy is agent.collect_policy or isinstance(agent.policy, PPOPolicy)
        self.policy: TFPolicy = GreedyPolicy(agent.policy) if is_sampling else agent.policy
        self._title, self._judges = title, judges
        self._history, self._unused = History(self.env.batch_size), parts.unused_settings(agent)

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting in use, the defaults included."""
        settings = self._settings.in_use(self.agent)
        return {name: value for name, value in settings.items() if name not in self._unused}

    @property
    def history(self) -> dict[str, np.ndarray]:
        """The learning curve as columns of one length, which `pandas.DataFrame` takes as they are.

        A row has the `steps` and `episodes` so far; the mean `return` and `length` of the training
        episodes, and the mean `loss`, since the row before; and the `eval_return` of an evaluation
        at that step, in a game by turns with its `eval_wins`, `eval_draws` and `eval_losses`. The
        other columns show how the agent learns, or are those of the setting
        `log_info`. A figure with nothing behind it is NaN.
        """
        return self._history.columns()

    def evaluate(
        self,
        episodes: int = 10,
        *,
        seed: int | None = None,
        video: bool = False,
        info_keys: Sequence[str] = (),
        opponent: object = None,
        seat: Hashable = None,
    ) -> Evaluation:
        """Plays whole episodes with `policy`, on new envs. Only `eval_max_steps` cuts one.

        Args:
            episodes: How many in all.
            seed: Seeds the envs. By default it follows from the run's seed, and gives other
                episodes than those by which the best policy was chosen.
            video: Records the first episode, which a notebook then shows.
            info_keys: Entries of the info to gather at each episode's end, such as "is_success".
                Those of the setting `log_info` are gathered too.
            opponent: In a game by turns, as for `wrap_env`. By default it is the run's, and after
                self-play "random".
            seat: In a game by turns, as for `wrap_env`. By default it is the run's.

        Returns:
            What `tfa_bridge.evaluate` does.

        Raises:
            ValueError: `episodes` is no whole number of 1 or more, or `load_run` needs the env.
            RuntimeError: An episode does not end, or a value is not finite.
        """
        with ExitStack() as closer:
            given = {"opponent": opponent, "seat": seat}
            env = self._new_env(episodes, closer, {k: v for k, v in given.items() if v is not None})
            if seed is None:
                seed = seed_if_possible(env, derived_seed(self.seed, "final evaluation"))
            limit = self._episode_limit(_LONGEST_PLAYED)
            keys: dict[str, Any] = {
                "info_keys": info_keys,
                "optional_keys": self._settings.log_info,
            }
            result = evaluate(self.policy, env, episodes, seed, video, cut_at=limit, **keys)
        if result._cut and not self._settings.eval_max_steps:
            raise RuntimeError(
                f"evaluate: an episode has not ended after {limit:,} steps, so it has no return. "
                "Train with max_episode_steps, or with the setting eval_max_steps."
            )
        return result

    def player(self, *, sample: bool = False, seed: int | None = None) -> Player:
        """Gives `policy` as a function from one observation of your env to one action for it.

        Call it as `player(observation)`, and call `player.reset()` before each episode, since it
        keeps its own stack and memory. Where the mask or the run's `info_keys` are in the info,
        call `player(observation, info)`. A mask from a method goes in as
        `player(observation, mask=env.action_masks())`.

        Args:
            sample: Draws each action as the agent does when it explores. By default it is greedy.
            seed: Seeds those draws.

        Returns:
            The player. It raises ValueError for a call without a mask that it needs, and
            `SpaceError` for an observation that does not fit the space.

        Example:
            >>> import gymnasium, tfa_bridge
            >>> run = tfa_bridge.train("CartPole-v1", "dqn", steps=200, progress=False)
            >>> observation, info = gymnasium.make("CartPole-v1").reset()
            >>> run.player()(observation) in (0, 1)
            True
        """
        seed = None if seed is None else require_whole("seed", seed, 0)
        policies = partial(self._on_arrays, sample, np.random.default_rng(seed))
        return Player(self._parts, policies, f"{'a sampling player of ' * sample}{self._name}")

    def _on_arrays(self, sample: bool, random: np.random.Generator, lanes: int) -> ArrayPolicy:
        if not sample:
            return self._parts.on_arrays(self.policy, lanes, random, None)
        policy = self.agent.collect_policy
        if isinstance(policy, EpsilonGreedyPolicy):  # its NumPy twin is always greedy
            return CompiledPolicy(policy, lanes, random, xla=False)
        return self._parts.on_arrays(policy, lanes, random, Noise(random, lanes, lasts=False))

    def _as_opponent(self) -> Rival:
        policies = partial(self._on_arrays, False, np.random.default_rng(self.seed))
        return Rival(self._parts, policies, self._name)

    @property
    def _name(self) -> str:
        """Tells the run from others, in a message and in the record of a run that it opposes."""
        steps = self._policy_steps or self.steps
        return f"the run of {self._title} (seed {self.seed}, step {steps:,})"

    def _new_env(
        self, episodes: int, closer: ExitStack, changes: Mapping[str, object] = {}
    ) -> AdaptedEnvironment:
        count = min(require_whole("episodes", episodes), _MOST_EVALUATION_LANES)
        return self.env.for_evaluation(self._judges().for_evaluation(count, closer, changes))

    def _episode_limit(self, least: int) -> int:
        """Gives the user's limit, or else the steps after which an episode counts as endless."""
        longest = int(np.nanmax([0, *self.history["length"]]))
        usual = max(least, 2 * longest, self._judges().facts.time_limit or 0)
        return self._settings.eval_max_steps or usual

    def export(self, folder: str | os.PathLike[str]) -> None:
        """Writes `policy` as it is now, as `tfa_bridge.export_policy` does.

        Args:
            folder: A path or a URL. The run's own `policy/` folder has the best policy instead.

        Raises:
            OSError: The folder cannot be written.
        """
        export_policy(self.policy, self.env, folder)

    def _summary(self) -> str:
        text = f"{self._title}, {self.steps:,} steps"
        for name, words in (("eval_return", "latest evaluation"), ("return", "training return")):
            if len(known := (column := self.history[name])[~np.isnan(column)]):
                return f"{text}, {words} {known[-1]:.5g}"
        return text

    def __repr__(self) -> str:
        return f"<run of {self._summary()}>"

    def _repr_html_(self) -> str:
        return f"<p>Run of {html.escape(self._summary())}</p>{learning_curve(self.history)}"


RunCallback = Callable[[Run], object]


def derived_seed(seed: int, purpose: str, steps: int = 0) -> int:
    """Gives one part of a run a seed of its own, so that runs with near seeds share no lane."""
    entropy = [seed, steps, *purpose.encode()]
    return int(np.random.SeedSequence(entropy).generate_state(1)[0] >> 2)
