"""The options of `adapt`. No NumPy, since the package's front door imports them."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from .._options import Options, option


@dataclass(frozen=True, kw_only=True)
class AdaptOptions(Options):
    """What `adapt` and `train` may do to an env's observations and actions."""

    bins: int | Sequence[int] | None = option(
        None,
        "For DQN and C51, how many evenly spaced values each continuous element takes.",
        least=2,
        flag="--bins N",
    )
    flatten: bool | None = option(
        None,
        "True joins the leaves into one array. False keeps them apart and images uint8, for "
        "`env.network_inputs()`. By default `adapt` joins them, and `train` does if none is an "
        "image.",
    )
    stack: int = option(
        1,
        "How many of an episode's latest observations the agent sees at once.",
        least=1,
        flag="--stack N",
    )
    normalize: bool = option(
        False,
        "Scales float leaves by a running mean and variance, shared by all lanes.",
        flag="--normalize",
    )
    mask: bool = option(
        True,
        "False leaves the env's action mask unused. One in the observation is then a feature like "
        "any other.",
    )
    # What `normalize` does. A stored policy keeps its own. 1 scales each float leaf. 2, which is
    # `train`'s, is blind to units: it scales counters too, and has no least variance.
    encoding: int = field(default=1, repr=False)
