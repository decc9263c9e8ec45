"""What a Gym wrapper's `step` does with its env's result, read without running it.

Nothing declares this, and a trial call would put a false step into the wrapper's logs and queues.
"""

import dis
import inspect
from collections.abc import Iterator
from types import FunctionType


def unpacks_five_values(cls: type) -> bool:
    """Tells whether the first result that `step` unpacks has five values, or any number."""
    has_stepped = False
    for instruction in _instructions(cls, "step", {}, set()):
        has_stepped |= instruction.argval == "step"
        if has_stepped and instruction.opname == "UNPACK_EX":
            return True
        if has_stepped and instruction.opname == "UNPACK_SEQUENCE" and instruction.arg in (4, 5):
            return instruction.arg == 5
    return False


def step_mentions(cls: type, key: str) -> bool:
    """Tells whether `step`, or a function that it calls, has this key written in it."""
    return any(repr(key) in each.argrepr for each in _instructions(cls, "step", {}, set()))


def _instructions(
    cls: type, name: object, module: dict[str, object], seen: set[object]
) -> Iterator[dis.Instruction]:
    """Yields the bytecode of the method or function `name`, and inline that of those it names."""
    for owner in (*map(vars, cls.__mro__), module):
        found = owner.get(str(name))
        found = getattr(found, "__func__", found)
        function = inspect.unwrap(found) if isinstance(found, FunctionType) else None
        if isinstance(function, FunctionType) and function not in seen:
            seen.add(function)
            for instruction in dis.get_instructions(function):
                yield instruction
                if instruction.opcode in dis.hasname:
                    yield from _instructions(cls, instruction.argval, function.__globals__, seen)
            return
