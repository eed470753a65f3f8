"""Print the API reference from the docstrings: `python docs/build_api.py > docs/api.md`."""

import dataclasses
import inspect

import jaxboost
from jaxboost import explain, export, plot, sklearn, vision

# Members that serve the library itself.
INTERNAL = {
    "Model": {"anonymous", "apply", "ensemble", "infos", "map_scores", "read", "replay", "require_usable",
              "scorer", "status_on_resuming", "with_rounds"},
    "Data": {"anonymous", "cells", "run", "split", "split_local", "words"},
    "Learner": {"prepare", "train", "votes"},
    "State": {"anonymous"},
    "Nodes": {"descend", "select"},
}  # fmt: skip


def signature(name, function):
    """The call without annotations, whose spelling depends on the version of Python."""
    whole = inspect.signature(function)
    parameters = [p.replace(annotation=p.empty) for p in whole.parameters.values() if p.name != "self"]
    return name + str(whole.replace(parameters=parameters, return_annotation=whole.empty))


def entry(heading, title, text):
    summary, _, details = inspect.cleandoc(text).partition("\n\n")
    print(f"{heading} `{title}`\n\n{summary}\n")
    if details:
        print(f"```text\n{details}\n```\n")


def describe_class(name, kind):
    is_record = dataclasses.is_dataclass(kind) and not issubclass(kind, jaxboost.settings.Settings)
    entry("###", name if is_record or issubclass(kind, int) else signature(name, kind), kind.__doc__)
    for member, value in vars(kind).items():
        value = getattr(value, "__func__", value)
        ours = str(getattr(getattr(value, "fget", value), "__module__", "")).startswith("jaxboost")
        if member.startswith("_") or member in INTERNAL.get(name, ()) or not ours or not value.__doc__:
            continue
        if isinstance(value, property):
            entry("####", f"{name}.{member}", value.__doc__)
        elif inspect.isfunction(value) and not issubclass(kind, jaxboost.Rule):
            entry("####", signature(f"{name}.{member}", getattr(kind, member)), value.__doc__)


print("# API reference\n\nBuilt from the docstrings by [build_api.py](build_api.py).\n")
for module in (jaxboost, sklearn, vision, explain, export, plot):
    print(f"## `{module.__name__}`\n")
    own = [
        name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__
    ]
    names = [name for name in getattr(module, "__all__", own) if not name.startswith("_")]
    for name in sorted(names, key=lambda name: (name[0].isupper(), name.lower())):
        value = getattr(module, name)
        if inspect.isclass(value):
            describe_class(name, value)
        else:
            entry("###", signature(name, value), value.__doc__)
