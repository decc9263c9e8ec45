"""What shows about masks only after exploring. Each single mask is judged as it is read."""

from __future__ import annotations

from ..running.context import Context
from ..running.exploration import Exploration
from ..running.faults import Fault


def check_first_masks(context: Context, explored: Exploration) -> None:
    """Old Gym's reset gives no info, so an env may refuse a first action through no fault."""
    if not explored.driver.has_seen_mask:
        context.skip(("mask-invalid",), "the env gives no action_mask")
        return
    for key, entry in list(context.collector.entries.items()):
        if entry.fault.code == "crash" and entry.always_lacked_mask:
            del context.collector.entries[key]
            message = "step gives a mask but reset does not, and the env refused a first action"
            hint = "Give the mask at reset too, in the info or the observation."
            context.add(Fault("mask-invalid", "note", "reset", message, hint))
