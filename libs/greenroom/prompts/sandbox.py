"""Jinja's sandbox for chat templates, with the names that `transformers` gives them and a limit on their work."""

import json
import re
from collections.abc import Iterable, Iterator, Sized
from contextvars import ContextVar
from datetime import datetime
from typing import Any, NoReturn

import jinja2
from jinja2 import meta, nodes
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment

# The budget of loop iterations and calls per rendering. It grows with the messages, as some templates are quadratic.
MAX_STEPS, STEPS_PER_MESSAGE = 1_000_000, 100
MAX_CHARACTERS, MAX_EXPONENT = 2**26, 64

_steps_left: ContextVar[int] = ContextVar("steps_left")


class Template:
    """A sandboxed template. It raises jinja2.TemplateError, or any exception of the template's expressions."""

    def __init__(self, source: str) -> None:
        jinja = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
        jinja.filters["tojson"] = lambda value, **options: json.dumps(value, **{"ensure_ascii": False} | options)
        jinja.filters |= {"counted": _counted, "bounded": _bounded}
        jinja.globals |= {"raise_exception": _refuse, "strftime_now": lambda form: datetime.now().strftime(form)}
        # {% generation %} only marks the tokens to train on.
        source = re.sub(r"(\{%[-+]?\s*)generation(\s*-?%\})", r"\1if true\2", source)
        source = re.sub(r"(\{%[-+]?\s*)endgeneration(\s*-?%\})", r"\1endif\2", source)
        tree = jinja.parse(source)
        self.variables = meta.find_undeclared_variables(tree)
        for loop in [*tree.find_all(nodes.For)]:
            loop.iter = _filtered(loop.iter, "counted")
        for joined in [*tree.find_all(nodes.Concat)]:
            joined.nodes = [_filtered(part, "bounded") for part in joined.nodes]
        self._template = jinja.from_string(tree)

    def render(self, messages: list[dict[str, str]], variables: dict[str, Any]) -> str:
        _steps_left.set(MAX_STEPS + STEPS_PER_MESSAGE * len(messages))
        parts, size = [], 0
        for part in self._template.generate({"tools": None, "documents": None} | variables, messages=messages):
            parts.append(part)
            if (size := size + len(part)) > MAX_CHARACTERS:
                _refuse(f"it writes over {MAX_CHARACTERS:,} characters")
        return "".join(parts)


class _Sandbox(ImmutableSandboxedEnvironment):
    intercepted_binops = frozenset(["+", "*", "**"])

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if operator != "+":
            sizes = [len(value) if isinstance(value, Sized) else abs(value) for value in (left, right)]
            if sizes[0] * sizes[1] > MAX_CHARACTERS or (operator == "**" and sizes[1] > MAX_EXPONENT):
                _refuse(f"it computes a value that is too large, with {operator}")
        return _bounded(super().call_binop(context, operator, left, right))

    def call(self, context: Context, function: Any, /, *arguments: Any, **options: Any) -> Any:
        if any(isinstance(value, int) and value > MAX_CHARACTERS for value in arguments):  # such as the width of ljust
            _refuse("it computes a value that is too large")
        _spend(1)
        if isinstance(result := super().call(context, function, *arguments, **options), range):
            _spend(len(result))
        return _bounded(result)


def _filtered(value: nodes.Node, name: str) -> nodes.Expr:
    return nodes.Filter(value, name, [], [], None, None, lineno=value.lineno)


def _bounded(value: Any) -> Any:
    if isinstance(value, str | list) and len(value) > MAX_CHARACTERS:
        _refuse("it computes a value that is too large")
    return value


@jinja2.pass_context  # or Jinja would count a constant list once, while it compiles
def _counted(_: Context, items: Iterable[Any]) -> Iterator[Any]:
    for item in items:
        _spend(1)
        yield item


def _spend(steps: int) -> None:
    _steps_left.set(left := _steps_left.get() - steps)
    if left < 0:
        _refuse(f"it loops over {MAX_STEPS:,} times")


def _refuse(reason: Any) -> NoReturn:
    raise jinja2.TemplateError(str(reason))
