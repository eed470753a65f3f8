"""Griffe extension: what mkdocstrings cannot tell from the source alone."""

import inspect
import re

import griffe

import jaxboost as jb


class Docstrings(griffe.Extension):
    def on_instance(self, *, obj, **_):
        """Griffe sets doctests as code only under the plural heading."""
        if obj.docstring:
            obj.docstring.value = re.sub(r"(?m)^Example:$", "Examples:", obj.docstring.value)

    def on_package(self, *, pkg, **_):
        """Rules, learners and samplers get their constructors at run time, from their base class."""
        for name in jb.__all__:
            kind = getattr(jb, name)
            if inspect.isclass(kind) and issubclass(kind, (jb.Rule, jb.Learner, jb.Sampler)):
                parameters = griffe.Parameters(*map(_parameter, inspect.signature(kind).parameters.values()))
                pkg[name].final_target.set_member(
                    "__init__", griffe.Function("__init__", parameters=parameters)
                )


def _parameter(parameter):
    default = None if parameter.default is parameter.empty else repr(parameter.default)
    return griffe.Parameter(
        parameter.name, kind=griffe.ParameterKind[parameter.kind.name.lower()], default=default
    )
