"""`export_policy`: a policy and the transforms around it, as a SavedModel, ONNX or TFLite."""

from __future__ import annotations

import os

from tf_agents.environments import PyEnvironment, TFEnvironment
from tf_agents.policies import TFPolicy

from ..._spaces.errors import show
from ..inside import refuse_foreign_statistics
from ..policies import Policy, SavedPolicy, open_policy, require_env
from ..saving import read_place, save_file, save_model
from ..statistics import own_statistics
from .comparison import compare
from .onnx import Onnx
from .server import FORMAT_VERSION, Server, in_containers_of
from .tflite import TFLite

__all__ = ["FORMAT_VERSION", "export_policy", "in_containers_of"]

_FILE_FORMATS = {".onnx": Onnx, ".tflite": TFLite}


def export_policy(
    policy: Policy, env: PyEnvironment | TFEnvironment, path: str | os.PathLike[str]
) -> None:
    """Checks the arguments of `tfa_bridge.export_policy`, and writes the model."""
    require_env("export_policy", env)
    given, policy = policy, open_policy("export_policy", policy, env)
    if not isinstance(policy, (TFPolicy, SavedPolicy)):
        raise TypeError(
            f"export_policy: expected a TFPolicy or one that PolicySaver saved, found "
            f"{show(policy)}. Of an agent, pass agent.policy; Python code cannot go into an "
            "export, and a saved policy must take time steps, not an input_fn's input."
        )
    if isinstance(policy, SavedPolicy) and policy.batch_size:
        raise ValueError(
            f"export_policy: expected a policy for batches of any size, found one that was saved "
            f"with batch_size={policy.batch_size}. Save it with batch_size=None."
        )
    place = read_place(path)
    kind = next((x for suffix, x in _FILE_FORMATS.items() if place.lower().endswith(suffix)), None)
    server = Server(policy, env, kind.ops) if kind else Server(policy, env)
    refuse_foreign_statistics("export_policy", env)
    with own_statistics("export_policy", given, env):
        if kind:
            save_file(kind().export(server), place)
            return
        model = server.trace()
        if not model.unrepeatable:  # the graph in memory is the one that is saved
            compare(server, "SavedModel", model.run)
        save_model(model.module, model.signature, place)
