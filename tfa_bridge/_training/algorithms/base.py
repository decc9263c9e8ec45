"""The settings that algorithms share, and what each algorithm must provide."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, TypeAlias

from ..._options import Options, option

if TYPE_CHECKING:
    from tf_agents.agents import TFAgent
    from tf_agents.policies import TFPolicy

    from ..dense import Twin
    from ..exploration import Noise
    from ..steps import Step
    from .parts import Parts

# Is given each step with the run's count of steps, and may adjust the agent, as a schedule does.
Watcher: TypeAlias = Callable[["Step", int], None]

# Beyond these, a number would become 0 or infinite in float32 arithmetic.
TINY, HUGE = 1e-30, 1e30
MOST_COUNTED = 10**18  # it fits an int64
# What a checkpoint is built on, and so cannot change when a run resumes.
FIXED = (
    *("layers", "buffer_size", "n_step", "prioritized", "memory", "memory_steps"),
    *("atoms", "min_return", "max_return", "board_window"),
)
# These follow the new total when a run resumes, so that a longer run is not saved a thousand times.
INTERVALS = ("log_every", "eval_every", "checkpoint_every")
# So do these, unless the user has chosen them: a short trial must not set them for a long run.
OF_THE_BUDGET = ("learning_starts", "exploration_steps")
# These count for an agent from `build_agent` too.
OF_THE_LOOP = {
    *(*INTERVALS, "eval_episodes", "eval_max_steps", "xla", "batch_size", "rollout", "epochs"),
    *("train_every", "learning_starts", "buffer_size", "prioritized", "log_info"),
}
A_FUNCTION = "a function"  # what stands for one in a run's record
_WINDOW = 4
_REPLAY_BYTES = 2**31  # the most that a default replay table holds


class Task(NamedTuple):
    """What the defaults may depend on."""

    steps: int
    has_images: bool = False
    step_bytes: int = 1  # of one observation
    numbers: int = 1  # in one observation and one action
    has_memory: bool = False
    is_continuous: bool = False  # the whole action
    has_turns: bool = False
    board_side: int = 0  # the shorter one, if the observation is one array with three axes

    @property
    def is_small(self) -> bool:
        """Whether an observation and an action are so few numbers that a narrow network does."""
        return self.numbers <= 16


@dataclass(frozen=True, kw_only=True)
class Algorithm(Options):
    """The settings of one run. A subclass adds an algorithm's own, and builds its agent."""

    # The size that returns are scaled to, for a discrete and a continuous action. At 1, the jitter
    # that Adam gives a value network can be as large as the differences between actions.
    RETURNS: ClassVar[tuple[float, float]] = 3, 10

    layers: tuple[int, ...] = option((64, 64), "The hidden layers' sizes.", least=1, most=65_536)
    learning_rate: float | Callable[[float], float] = option(
        1e-3, "Adam's first rate, or its rate for a progress from 0 to 1.", least=TINY, most=HUGE
    )
    gamma: float = option(0.99, "The discount.", least=0, most=1)
    batch_size: int = option(256, "The steps in one update.", least=1, most=10**6)
    log_every: int = option(100, "The steps between rows of the history.", least=1)
    log_info: tuple[str, ...] = option((), "Keys of the info to log at each episode's end.")
    eval_every: int = option(1000, "The steps between evaluations; 0 is none.", least=0)
    eval_episodes: int = option(10, "The episodes of one evaluation.", least=1, most=10**6)
    eval_max_steps: int | None = option(None, "Scores episodes after so many steps.", least=1)
    checkpoint_every: int = option(1000, "The steps between checkpoints.", least=1)
    xla: bool = option(True, "Whether XLA compiles the policy and the update.")

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        """Gives the values that suit a task better than the declared ones."""
        # XLA's convolutions are slower on a CPU than TensorFlow's own.
        with_images = {"learning_rate": 2.5e-4, "xla": False} if task.has_images else {}
        return {
            "log_every": max(task.steps // 100, cls.log_every),
            "eval_every": max(task.steps // 20, cls.eval_every),
            "checkpoint_every": max(task.steps // 10, cls.checkpoint_every),
            **with_images,
            **({"eval_episodes": 100} if task.has_turns else {}),  # a game is short, and chancy
        }

    def as_dict(self) -> dict[str, Any]:
        """Gives the settings as they are stored."""
        return {k: A_FUNCTION if callable(v) else v for k, v in self._plain().items()}

    def _plain(self) -> dict[str, Any]:
        return {**vars(self), "layers": list(self.layers), "log_info": list(self.log_info)}

    def in_use(self, agent: TFAgent) -> dict[str, Any]:
        """Gives the settings with those that the agent has fitted to the env."""
        return self._plain()

    def build(self, parts: Parts) -> TFAgent:
        """Builds the stock agent."""
        raise NotImplementedError

    def twin(self, parts: Parts) -> Twin:
        """Gives the policy of the default dense networks in NumPy."""
        raise NotImplementedError

    def collect_policy(self, agent: TFAgent) -> TFPolicy:
        """Gives the policy with which an agent from `build` collects."""
        return agent.collect_policy

    def watchers(self, agent: TFAgent, parts: Parts, noise: Noise) -> list[Watcher]:
        """Gives what must follow the steps of this agent, which may be the user's own."""
        return []

    def random_share(self, is_own: bool, steps: int) -> float:
        """Gives the share of random actions after so many steps, for our agent or the user's."""
        return 0


@dataclass(frozen=True, kw_only=True)
class Remembering(Algorithm):
    """An algorithm whose agent can have a recurrent state, and can read a board."""

    board_window: int = option(0, "The side of a convolution of a board; 0 is none.", least=0)
    memory: int = option(0, "The size of the recurrent state; 0 is none.", least=0, most=4096)
    memory_steps: int = option(32, "The steps that a gradient reaches back.", least=2, most=4096)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        # A larger board is an image, and a smaller one has no second window.
        has_board = task.has_turns and not task.has_images and task.board_side > _WINDOW
        for_board = {"board_window": _WINDOW, "layers": (128, 128)} if has_board else {}
        return (
            super().defaults(task) | ({"layers": (256, 256)} if task.has_turns else {}) | for_board
        )


@dataclass(frozen=True, kw_only=True)
class Offline(Algorithm):
    """An algorithm that learns from logged episodes, with a discrete or a continuous action."""

    layers: tuple[int, ...] = (256, 256)


@dataclass(frozen=True, kw_only=True)
class OffPolicy(Algorithm):
    """An algorithm that learns from a replay table."""

    train_every: float = option(1.0, "The env steps for each update.", least=0.001)
    buffer_size: int = option(1_000_000, "The steps kept for replay.", least=1, most=2**31)
    learning_starts: int = option(1000, "The random steps before the first update.", least=0)
    exploration_steps: int = option(1, "The steps over which random ones then get rare.", least=1)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, object]:
        return {
            **super().defaults(task),
            "learning_starts": min(cls.learning_starts, task.steps // 2),
            "buffer_size": min(cls.buffer_size, _REPLAY_BYTES // task.step_bytes),
            **({"train_every": 4.0} if task.has_images else {}),
        }

    def random_share(self, is_own: bool, steps: int) -> float:
        if is_own:  # it explores in its own way
            return steps < self.learning_starts
        done = min(max(steps - self.learning_starts, 0) / self.exploration_steps, 1)
        return 1 + done * (self.last_random_share - 1)

    @property
    def last_random_share(self) -> float:
        """The share of random actions once `exploration_steps` are over."""
        return 0
