"""Tells from a Python script's text that it polls for ever, as a monitor does."""

import ast
from collections.abc import Iterator

WAYS_OUT = (ast.Break, ast.Return, ast.Raise, ast.Assert)
ENDING_CALLS = {"exit", "_exit", "quit", "kill", "execv", "execvp"}


def _called(node: ast.AST) -> str:
    function = getattr(node, "func", None)
    return getattr(function, "attr", getattr(function, "id", ""))


def _main_path(block: list[ast.stmt], functions: dict[str, list[ast.stmt]]) -> Iterator[ast.stmt]:
    """Yield the statements that every run comes to, and that no error is expected to end."""
    for statement in block:
        yield statement
        if isinstance(statement, ast.Expr) and isinstance(getattr(statement.value, "func", None), ast.Name):
            yield from _main_path(functions.pop(_called(statement.value), []), functions)
        elif isinstance(statement, ast.With | ast.If | ast.Try) and _is_plain(statement):
            yield from _main_path(statement.body, functions)


def _is_plain(block: ast.With | ast.If | ast.Try) -> bool:
    if isinstance(block, ast.Try):
        return all(getattr(handler.type, "id", "") == "KeyboardInterrupt" for handler in block.handlers)
    return isinstance(block, ast.With) or ast.unparse(block.test) == "__name__ == '__main__'"


def _is_endless_poll(loop: ast.stmt) -> bool:
    if not (isinstance(loop, ast.While) and isinstance(loop.test, ast.Constant) and loop.test.value):
        return False
    nodes = list(ast.walk(loop))
    calls = set(map(_called, nodes))
    return "sleep" in calls and calls.isdisjoint(ENDING_CALLS) and not any(isinstance(n, WAYS_OUT) for n in nodes)


def polls_for_ever(script: str) -> bool:
    """Return whether the script leads to a `while True` that sleeps and has no way out."""
    try:
        module = ast.parse(script).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    functions = {one.name: one.body for one in module if isinstance(one, ast.FunctionDef)}
    return any(map(_is_endless_poll, _main_path(module, functions)))
