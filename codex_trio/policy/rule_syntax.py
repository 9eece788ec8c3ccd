"""The text of a `.rules` file: the part of Starlark that is data. Nothing in it is executed."""

import ast
import json
import re
import shlex
from collections.abc import Sequence
from typing import Any, get_args

from ..protocol.errors import ConfigError
from .rules import Rule, RuleDecision

#: Of a whole file, with each name written out wherever it is used.
MAX_EXPANDED_LENGTH = 4 * 2**20
MAX_EXAMPLES = 200
MAX_EXAMPLE_LENGTH = 10_000

_COMMENT_OR_STRING = re.compile(r"""#.*|(?<!\w)(\w*+)("{3}|'{3}|"|')(?s:\\.|(?!\2).)*+\2?""")
_PARAMETERS = ("pattern", "decision", "match", "not_match", "justification")


def parse_rules(text: str, file: str) -> list[Rule]:
    """Every rule in `text`, or a `ConfigError` that names `file` and the line."""
    rules: list[Rule] = []
    names: dict[str, object] = {}
    lengths: dict[str, int] = {}
    room = MAX_EXPANDED_LENGTH
    if text.count("{") > 1000:
        _refuse_format_strings(text, file)
    line = text.partition("\0")[0].count("\n") + 1
    try:
        for statement in ast.parse(text).body:
            line = statement.lineno
            if (room := room - (length := _expanded_length(statement, lengths))) < 0:
                raise ValueError(f"its names stand for over {MAX_EXPANDED_LENGTH:,} characters")
            match statement:
                case ast.Expr(ast.Call(ast.Name("prefix_rule")) as call):
                    rules.append(_rule(_arguments(call, names)))
                case ast.Assign([ast.Name(name)], value):
                    names[name], lengths[name] = _value(value, names), length
                case ast.Expr(ast.Constant(str())):
                    pass
                case _:
                    raise ValueError("only prefix_rule(...) and NAME = VALUE are supported")
    except SyntaxError as error:
        raise ConfigError(f"{file}, line {error.lineno or line}: {error.msg}") from None
    except ValueError as error:
        raise ConfigError(f"{file}, line {line}: {error}") from None
    except (RecursionError, MemoryError):
        raise ConfigError(f"{file}: an expression is nested too deeply") from None
    return rules


def allow_rule_text(prefix: Sequence[str]) -> str:
    """The line that Codex writes for an amendment."""
    return f'prefix_rule(pattern={json.dumps(list(prefix), ensure_ascii=False)}, decision="allow")'


def _refuse_format_strings(text: str, file: str) -> None:
    """None is allowed, but `ast` would first take time by the square of its fields."""
    for found in _COMMENT_OR_STRING.finditer(text):
        if {"f", "t"} & set((found[1] or "").lower()):
            line = text.count("\n", 0, found.start()) + 1
            raise ConfigError(f"{file}, line {line}: a string cannot have fields")


def _expanded_length(statement: ast.stmt, lengths: dict[str, int]) -> int:
    length = 0
    for node in ast.walk(statement):
        match node:
            case ast.Name(name, ast.Load()):
                length += lengths.get(name, 0)
            case ast.Constant(str(text)):
                length += len(text) + 2
            case ast.List():
                length += 2
    return length


def _arguments(call: ast.Call, names: dict[str, object]) -> dict[str, Any]:
    if len(call.args) > 2:
        raise ValueError("give the arguments after pattern and decision by name")
    given = dict(zip(_PARAMETERS, call.args, strict=False))
    for keyword in call.keywords:
        if keyword.arg not in _PARAMETERS:
            raise ValueError(f"prefix_rule has no parameter {keyword.arg or '**'!r}")
        if keyword.arg in given:
            raise ValueError(f"{keyword.arg} is given twice")
        given[keyword.arg] = keyword.value
    return {name: _value(node, names) for name, node in given.items()}


def _value(node: ast.expr, names: dict[str, object]) -> object:
    match node:
        case ast.Constant(str(text)):
            return text
        case ast.List(items):
            return [_value(item, names) for item in items]
        case ast.Name(name) if name in names:
            return names[name]
        case ast.Name(name):
            raise ValueError(f"{name} is not defined")
    raise ValueError("a value must be a string, a list or a name")


def _rule(given: dict[str, Any]) -> Rule:
    pattern, decision = given.get("pattern"), given.get("decision", "allow")
    if not (isinstance(pattern, list) and pattern):
        raise ValueError("pattern must be a list of at least one word")
    if decision not in get_args(RuleDecision):
        raise ValueError('decision must be "allow", "prompt" or "forbidden"')
    if not isinstance(given.get("justification", ""), str):
        raise ValueError("justification must be a string")
    choices = (_words([part] if isinstance(part, str) else part, "pattern") for part in pattern)
    rule = Rule(tuple(choices), decision, given.get("justification"))
    for name, should_match in [("match", True), ("not_match", False)]:
        if not isinstance(examples := given.get(name, []), list):
            raise ValueError(f"{name} must be a list of commands")
        if len(examples) > MAX_EXAMPLES or any(len(e) > MAX_EXAMPLE_LENGTH for e in examples):
            limits = f"{MAX_EXAMPLES} examples of {MAX_EXAMPLE_LENGTH:,} characters"
            raise ValueError(f"{name} may have at most {limits}")
        for example in examples:
            argv = _words(shlex.split(example) if isinstance(example, str) else example, name)
            if rule.matches(argv) != should_match:
                outcome = "does not match" if should_match else "matches"
                raise ValueError(f"the rule {outcome} its {name} example `{shlex.join(argv)}`")
    return rule


def _words(value: list[Any], parameter: str) -> tuple[str, ...]:
    if not (value and all(isinstance(word, str) for word in value)):
        raise ValueError(f"each entry of {parameter} must be a string or a list of some strings")
    return tuple(value)
