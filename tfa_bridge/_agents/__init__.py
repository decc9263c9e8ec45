"""What each stock agent accepts, the transforms that get an env there, evaluation and export.

A name is imported on first use, since the checker and the front door must not load TensorFlow.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .adapted import AdaptedEnvironment, adapt_env
    from .evaluation import evaluate
    from .export import export_policy
    from .inside import refuse_foreign_statistics
    from .masking import has_joint_mask, offered_mask
    from .networks import obeying_mask, with_preprocessing
    from .observations import mask_splitter
    from .ops import Nest
    from .options import AdaptOptions
    from .policies import outline
    from .raw import RawObservations
    from .results import Evaluation
else:

    def __getattr__(name: str) -> object:
        for module, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"{__name__}.{module}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


__all__ = [
    "AdaptOptions",
    "AdaptedEnvironment",
    "Evaluation",
    "Nest",
    "RawObservations",
    "adapt_env",
    "evaluate",
    "export_policy",
    "has_joint_mask",
    "mask_splitter",
    "obeying_mask",
    "offered_mask",
    "outline",
    "refuse_foreign_statistics",
    "with_preprocessing",
]

_HOMES = {
    "adapted": ["AdaptedEnvironment", "adapt_env"],
    "evaluation": ["evaluate"],
    "export": ["export_policy"],
    "inside": ["refuse_foreign_statistics"],
    "masking": ["has_joint_mask", "offered_mask"],
    "networks": ["obeying_mask", "with_preprocessing"],
    "observations": ["mask_splitter"],
    "ops": ["Nest"],
    "options": ["AdaptOptions"],
    "policies": ["outline"],
    "raw": ["RawObservations"],
    "results": ["Evaluation"],
}
