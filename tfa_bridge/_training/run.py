"""What `train` returns."""

import html
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from tf_agents.agents import TFAgent
from tf_agents.agents.ppo.ppo_policy import PPOPolicy
from tf_agents.policies import TFPolicy
from tf_agents.policies.greedy_policy import GreedyPolicy

from .._agents import AdaptedEnvironment, Evaluation, evaluate, export_policy
from .._spaces.errors import require_whole
from .algorithms import Algorithm
from .curve import learning_curve
from .envs import EnvSource, seed_if_possible
from .history import History

_MOST_EVALUATION_LANES, _LONGEST_PLAYED = 10, 100_000


class Run:
    """A trained agent, with the history of its training. In Jupyter it shows the learning curve.

    Attributes:
        agent: TF-Agents' own agent.
        policy: The agent's policy without exploration, as it is now. It speaks in the values of
            `env`.
        env: The adapted env that the agent trained on. It is closed once `train` has returned.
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
        env: AdaptedEnvironment,
        judges: EnvSource,
        settings: Algorithm,
        seed: int,
        folder: Path | None,
    ) -> None:
        self.agent, self.env, self._settings, self.seed = agent, env, settings, seed
        self.folder, self.steps = folder, 0
        # SAC's policy samples, and so does PPO's without `greedy_eval`.
        is_sampling = agent.policy is agent.collect_policy or isinstance(agent.policy, PPOPolicy)
        self.policy: TFPolicy = GreedyPolicy(agent.policy) if is_sampling else agent.policy
        self._title, self._judges = title, judges
        self._history, self._unused = History(env.batch_size), set[str]()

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
        at that step. The other columns depend on the agent, and show how it learns. A figure with
        nothing behind it is NaN.
        """
        return self._history.columns()

    def evaluate(
        self,
        episodes: int = 10,
        *,
        seed: int | None = None,
        video: bool = False,
        info_keys: Sequence[str] = (),
    ) -> Evaluation:
        """Plays whole episodes with `policy`, on new envs. Only `eval_max_steps` cuts one.

        Args:
            episodes: How many in all.
            seed: Seeds the envs. By default it follows from the run's seed, and gives other
                episodes than those by which the best policy was chosen.
            video: Records the first episode, which a notebook then shows.
            info_keys: Entries of the info to gather at each episode's end, such as "is_success".

        Returns:
            What `tfa_bridge.evaluate` does.

        Raises:
            ValueError: `episodes` is no whole number of 1 or more.
            RuntimeError: An episode does not end, or a value is not finite.
        """
        with ExitStack() as closer:
            env = self._new_env(episodes, closer)
            if seed is None:
                seed = seed_if_possible(env, derived_seed(self.seed, "final evaluation"))
            limit = self._episode_limit(_LONGEST_PLAYED)
            result = evaluate(
                self.policy, env, episodes, seed, video, info_keys=info_keys, cut_at=limit
            )
        if result._cut and not self._settings.eval_max_steps:
            raise RuntimeError(
                f"evaluate: an episode has not ended after {limit:,} steps, so it has no return. "
                "Train with max_episode_steps, or with the setting eval_max_steps."
            )
        return result

    def _new_env(self, episodes: int, closer: ExitStack) -> AdaptedEnvironment:
        count = min(require_whole("episodes", episodes), _MOST_EVALUATION_LANES)
        return self.env.for_evaluation(self._judges.for_evaluation(count, closer))

    def _episode_limit(self, least: int) -> int:
        """Gives the user's limit, or else the steps after which an episode counts as endless."""
        longest = int(np.nanmax([0, *self.history["length"]]))
        usual = max(least, 2 * longest, self._judges.facts.time_limit or 0)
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
