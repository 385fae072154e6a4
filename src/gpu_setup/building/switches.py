"""Finds the variables that turn a setup.py's extensions on. While they are unset, it compiles nothing."""

import ast
import re

_READS_VARIABLE = re.compile(r"(os\.)?(getenv|environ\.get)")
_SET_BY_US = "FORCE_CUDA"


class _Unknown(Exception):
    pass


class _DefaultPath(ast.NodeTransformer):
    """Drops each branch that is not taken while no variable is set."""

    def __init__(self, module: ast.Module) -> None:
        self.variables: list[str] = []
        stored = [
            node.id for node in ast.walk(module) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
        assignments = (node for node in ast.walk(module) if isinstance(node, ast.Assign))
        named = {ast.unparse(node.targets[0]): node.value for node in assignments}
        self._bound_once = {name: value for name, value in named.items() if stored.count(name) == 1}

    def _value(self, node: ast.expr, read: list[str]) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name in self._bound_once:
                return self._value(self._bound_once[name], read)
            case ast.Call(function, [ast.Constant(str(name)), *default]) if name != _SET_BY_US:
                if _READS_VARIABLE.fullmatch(ast.unparse(function)):
                    read.append(name)
                    return self._value(default[0], read) if default else None
            case ast.UnaryOp(ast.Not(), operand):
                return not self._value(operand, read)
            case ast.Compare(left, [ast.Eq() | ast.Is() | ast.NotEq() | ast.IsNot() as operator], [right]):
                return (self._value(left, read) == self._value(right, read)) == isinstance(operator, ast.Eq | ast.Is)
        raise _Unknown

    def visit_If(self, node: ast.If) -> ast.AST:
        read: list[str] = []
        try:
            taken = node.body if self._value(node.test, read) else node.orelse
        except _Unknown:
            return self.generic_visit(node)
        self.variables += read
        return self.generic_visit(ast.If(ast.Constant(True), taken, []))


def _names_used(module: ast.AST) -> set[str]:
    """By the code that runs: a function counts once its name is used, and an import uses nothing."""
    functions: dict[str, list[ast.AST]] = {}
    for statement in ast.iter_child_nodes(module):
        name = statement.name if isinstance(statement, ast.FunctionDef) else ""
        functions.setdefault(name, []).append(statement)
    used, queue = set(), [""]
    while queue:
        for node in (node for statement in functions.pop(queue.pop(), ()) for node in ast.walk(statement)):
            if isinstance(node, ast.Name | ast.Attribute):
                queue.append(node.id if isinstance(node, ast.Name) else node.attr)
                used.add(queue[-1])
    return used


def switches(source: str, compiles: re.Pattern[str]) -> tuple[str, ...]:
    """Empty if it may compile without any. `compiles` matches the names that make an extension."""
    try:
        module = ast.parse(source)
        if not any(map(compiles.search, _names_used(module))):
            return ()
        path = _DefaultPath(module)
        by_default = _names_used(path.visit(module))
    except (SyntaxError, ValueError, RecursionError):
        return ()
    return () if any(map(compiles.search, by_default)) else tuple(dict.fromkeys(path.variables))
