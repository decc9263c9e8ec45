"""A Griffe extension that fits the package's docstrings to the API page."""

import griffe


class Docstrings(griffe.Extension):
    """Shows an example as code, and a function as a function after its name is bound anew."""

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
