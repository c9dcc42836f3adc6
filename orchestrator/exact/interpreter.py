"""Running a kernel's Python on the symbols of `tracing.py`, in place of its compiled code.

Loops are unrolled, so the one over the rows leaves a single row's arithmetic. Both sides of a
branch are taken, and each assignment holds only where its conditions do. Conditions are joined
with `&` and `|`, since `and` and `or` would ask whether one is true.
"""

import ast
import inspect
from collections.abc import Callable
from functools import cache, partial, reduce
from types import CodeType, SimpleNamespace
from typing import Any

import numpy as np

from orchestrator.exact.tracing import Traced, choose, float64, int64


def _full(shape: Any, value: float | None) -> Traced:
    return np.full(shape, value, object).view(Traced)


_NUMPY = {
    "empty": partial(_full, value=None),
    "zeros": partial(_full, value=0.0),
    "ones": partial(_full, value=1.0),
    "full": _full,
    "float64": float64,
    "int64": int64,
}
_IN_PLACE_OF = {
    "np": SimpleNamespace(**vars(np) | _NUMPY),
    "int": int64,
    # Like numba's, these keep the earlier value if either is NaN.
    "max": lambda *values: reduce(lambda most, new: choose(new > most, new, most), values),
    "min": lambda *values: reduce(lambda least, new: choose(new < least, new, least), values),
    "_choose": choose,
}


def interpret(kernel: Any, *arguments: Any) -> Any:
    """Return what a compiled function would, as traced values. It may return only at its end."""
    function: Callable[..., Any] = kernel.py_func
    definition = _parsed(function)
    names = {
        name: partial(interpret, value) if hasattr(value, "py_func") else value
        for name, value in function.__globals__.items()
    }
    parameters = [parameter.arg for parameter in definition.args.args]
    names |= _IN_PLACE_OF | dict(zip(parameters, arguments, strict=True))
    *statements, last = definition.body
    _run(statements, names, True)
    if isinstance(last, ast.Return) and last.value:
        return _evaluate(last.value, names)
    return _run([last], names, True)


def _run(statements: list[ast.stmt], names: dict[str, Any], when: Any) -> None:
    for statement in statements:
        match statement:
            case ast.Assign(targets, value):
                result = _evaluate(value, names)
                for target in targets:
                    _assign(target, result, names, when)
            case ast.AnnAssign(target, value=ast.expr() as value):
                _assign(target, _evaluate(value, names), names, when)
            case ast.For(target, items, body):
                for item in _evaluate(items, names):
                    _assign(target, item, names, True)
                    _run(body, names, when)
            case ast.If(test, body, otherwise):
                holds = _evaluate(test, names)
                _run(body, names, np.logical_and(when, holds))
                _run(otherwise, names, np.logical_and(when, np.logical_not(holds)))
            case ast.Expr(ast.Constant()):
                pass
            case _:
                raise TypeError(f"this cannot be traced: {ast.unparse(statement)}")


def _assign(target: ast.expr, value: Any, names: dict[str, Any], when: Any) -> None:
    if isinstance(target, ast.Tuple):
        for part, item in zip(target.elts, value, strict=True):
            _assign(part, item, names, when)
        return
    if isinstance(target, ast.Subscript):
        holder, key = _evaluate(target.value, names), _evaluate(target.slice, names)
        old = holder[key]
    else:
        holder, key = names, ast.unparse(target)
        old = names.get(key)
    holder[key] = value if old is None else choose(when, value, old)


def _evaluate(expression: ast.expr, names: dict[str, Any]) -> Any:
    return eval(_compiled(expression), names)


@cache
def _compiled(expression: ast.expr) -> CodeType:
    return compile(ast.unparse(expression), "<kernel>", "eval")


@cache
def _parsed(function: Callable[..., Any]) -> ast.FunctionDef:
    module = _Plain().visit(ast.parse(inspect.getsource(function)))
    definition: ast.FunctionDef = module.body[0]
    return definition


class _Plain(ast.NodeTransformer):
    """Rewrites `a if b else c` as a call, and `a += b` as an assignment."""

    def visit_IfExp(self, node: ast.IfExp) -> ast.AST:
        parts = [self.visit(part) for part in (node.test, node.body, node.orelse)]
        return ast.Call(ast.Name("_choose"), parts, [])

    def visit_AugAssign(self, node: ast.AugAssign) -> ast.AST:
        value = ast.BinOp(node.target, node.op, self.visit(node.value))
        return ast.Assign([node.target], value, lineno=node.lineno)
