"""A plugin for griffe, which reads the docstrings for the API pages."""

import inspect
import re

import griffe

import jaxsched


class ShowExamplesAsCode(griffe.Extension):
    """Put fences around each `>>>` example. Markdown would take it for a quotation."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            example = re.compile(r"^>>> .*(?:\n.+)*", re.MULTILINE)
            obj.docstring.value = example.sub("```pycon\n\\g<0>\n```", obj.docstring.value)


class ShowConstructors(griffe.Extension):
    """A schedule's constructor is built at run time, so import the class to get its signature."""

    def on_class_members(self, *, cls, **_):
        built = getattr(jaxsched, cls.name, None)
        if built is jaxsched.Schedule or not hasattr(built, "replace"):
            return
        parameters = [
            griffe.Parameter(
                name,
                kind=griffe.ParameterKind[parameter.kind.name.lower()],
                default=None if parameter.default is parameter.empty else repr(parameter.default),
            )
            for name, parameter in inspect.signature(built.__init__).parameters.items()
        ]
        cls.set_member(
            "__init__", griffe.Function("__init__", parameters=griffe.Parameters(*parameters))
        )
