"""A Griffe extension that fits the package's docstrings to the API page."""

import ast
from collections.abc import Iterator

import griffe


class Docstrings(griffe.Extension):
    """Shows an example as code, and each option as a keyword, and a rebound function as one."""

    def __init__(self) -> None:
        self._functions: dict[str, griffe.Function] = {}

    def on_instance(self, *, obj: griffe.Object, **_: object) -> None:
        if obj.docstring:  # Griffe reads doctests only under the plural
            obj.docstring.value = obj.docstring.value.replace("\nExample:\n", "\nExamples:\n")

    def on_function_instance(self, *, func: griffe.Function, **_: object) -> None:
        self._functions[func.path] = func

    def on_attribute_instance(self, *, attr: griffe.Attribute, **_: object) -> None:
        function = self._functions.get(attr.path)
        if function and attr.parent and attr.parent.is_module:  # as in the suites
            attr.parent.set_member(attr.name, function)
            if function.docstring:
                function.docstring.parent = function

    def on_package(self, *, pkg: griffe.Module, **_: object) -> None:
        for function in self._functions.values():
            for call in (decorator.value for decorator in function.decorators):
                if isinstance(call, griffe.ExprCall) and call.canonical_path.endswith(".takes"):
                    _spell_out(function, call)


def _spell_out(function: griffe.Function, takes: griffe.ExprCall) -> None:
    """Does to the source what `takes` does at run time: each option replaces `**options`."""
    own = [p for p in function.parameters if p.kind is not griffe.ParameterKind.var_keyword]
    function.parameters = griffe.Parameters(*own)
    before, heading, rest = function.docstring.value.partition("Args:\n")
    lines, gap, after = rest.partition("\n\n")
    for options in _classes(function, takes):
        for field in _fields(options):
            default, text = field.value.arguments[:2]
            if field.name not in function.parameters:
                parameter = griffe.Parameter(
                    field.name,
                    annotation=field.annotation,
                    kind=griffe.ParameterKind.keyword_only,
                    default=None if str(default).endswith("MISSING") else default,
                )
                function.parameters.add(parameter)
            if f"    {field.name}: " not in lines:
                lines += f"\n    {field.name}: {ast.literal_eval(str(text))}"
    function.docstring.value = before + heading + lines + gap + after


def _classes(function: griffe.Function, takes: griffe.ExprCall) -> Iterator[griffe.Class]:
    for argument in takes.arguments:
        names = [argument]
        if isinstance(argument, griffe.ExprVarPositional):  # the name of a tuple of classes
            names = function.modules_collection[argument.value.canonical_path].value.elements
        yield from (function.modules_collection[name.canonical_path] for name in names)


def _fields(options: griffe.Class) -> Iterator[griffe.Attribute]:
    for owner in (*reversed(options.mro()), options):
        for member in owner.members.values():
            call = member.value if member.is_attribute else None
            if isinstance(call, griffe.ExprCall) and call.canonical_path.endswith(".option"):
                yield member
