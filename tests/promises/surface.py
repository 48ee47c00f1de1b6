"""Lists what programs and operators can rely on. Run on commit c55434c, it wrote released_surface.txt:

    PYTHONPATH=<a checkout of c55434c> python tests/promises/surface.py > tests/promises/released_surface.txt

Each line is a kind, a name and sometimes a detail, with tabs between them.
"""

import functools
import inspect
import pkgutil
from pathlib import Path

import griffe
import typer.main

import updater
from updater.cli.main import app
from updater.logs.stream import log_mappings
from updater.services import Services
from updater.settings import Settings
from updater.settings.environment import is_secret, variable_names
from updater.web.apps import admin_app, api_app


@functools.cache
def package():
    """Griffe reads the source, so it knows which names a module defines, and the attributes that `__init__` sets."""
    return griffe.load("updater", search_paths=[Path(updater.__file__).parents[1]], try_relative_path=False)


def public_paths(parent):
    exported = {str(name) for name in getattr(parent, "exports", None) or ()}
    for name, member in parent.members.items():
        is_special = parent.is_class and name.startswith("__") and name != "__init__"
        if (name.startswith("_") and not is_special) or (member.is_alias and name not in exported):
            continue
        yield f"{parent.path}.{name}"
        if not member.is_alias and (member.is_module or member.is_class):
            yield from public_paths(member)


def parameters_of(value):
    """Such as `a b= * c= **`, where `=` marks a default. None for what takes no call that we define."""
    if not (inspect.isfunction(value) or inspect.ismethod(value) or inspect.isclass(value)):
        return None
    try:
        parameters = inspect.signature(value).parameters.values()
    except ValueError:
        return None
    words = []
    for each in parameters:
        if each.kind is each.KEYWORD_ONLY and not {"*", "*args"} & set(words):
            words.append("*")
        name = {each.VAR_POSITIONAL: "*args", each.VAR_KEYWORD: "**", each.POSITIONAL_ONLY: "_"}.get(each.kind)
        words.append((name or each.name) + ("" if each.default is each.empty else "="))
    return " ".join(words)


def names():
    for path in public_paths(package()):
        try:
            parameters = parameters_of(pkgutil.resolve_name(path))
        except AttributeError:
            yield "attribute", path
        else:
            yield ("name", path) if parameters is None else ("callable", path, parameters)


def commands(command, path="updater"):
    yield "command", path
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for position in range(1, len(arguments) + 1):
        yield "argument", f"{path} {position}"
    for option in command.params:
        if option not in arguments:
            for flag in option.opts:
                yield "flag", f"{path} {flag}"
    for name, subcommand in getattr(command, "commands", {}).items():
        yield from commands(subcommand, f"{path} {name}")


def variables():
    for setting in Settings.model_fields:
        for name in variable_names(setting):
            yield "variable", name, setting
            if is_secret(setting):
                yield "variable", f"{name}_FILE", setting


def routes():
    document = api_app(Services(Settings(es_host="127.0.0.1")), None).openapi()
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            yield "route", f"{method.upper()} {path}"
            for parameter in operation.get("parameters", ()):
                if parameter["in"] == "query":
                    yield "route", f"{method.upper()} {path}?{parameter['name']}"
    for route in admin_app(None, None).routes:
        for method in sorted(route.methods):
            yield "admin-route", f"{method} {route.path}"


def log_fields(mapping, prefix=""):
    for name, field in mapping["properties"].items():
        if "properties" in field:
            yield from log_fields(field, f"{prefix}{name}.")
        else:
            yield "log-field", prefix + name, field.get("type", "object")


def operators_surface():
    return [*commands(typer.main.get_command(app)), *variables(), *routes(), *log_fields(log_mappings())]


if __name__ == "__main__":
    for entry in [*sorted(names(), key=lambda entry: entry[1]), *operators_surface()]:
        print(*entry, sep="\t")
