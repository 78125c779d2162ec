"""The code version of every asset: one hash of ReVue's source, so that no change can be missed.

Comments, docstrings and formatting are excluded from the hash.
"""

import ast
import hashlib
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from revue_core.features.components import select_user_classes

SOURCE_ROOT = Path(__file__).parents[2]
SOURCE_PATTERNS = ("revue_core/**/*.py", "revue_core/**/templates/*", "revue_assets/**/*.py")


@cache
def compute_code_version() -> str:
    """Return the hash of ReVue's source, cached per process."""
    return _hash_files(path for pattern in SOURCE_PATTERNS for path in SOURCE_ROOT.glob(pattern))


def compute_user_code_version(component_names: Iterable[str]) -> str:
    """Hash the modules that define the `module:Class` entries of `component_names`."""
    paths = set()
    for name in select_user_classes(component_names):
        with suppress(ImportError):  # The step that imports the class raises the error.
            spec = find_spec(name.partition(":")[0])
            if spec and spec.origin:
                paths.add(Path(spec.origin))
    return _hash_files(paths)


def _hash_files(paths: Iterable[Path]) -> str:
    hasher = hashlib.sha256()
    for path in sorted(paths):
        content = path.read_bytes()
        if path.suffix == ".py":
            content = ast.dump(_DocstringRemover().visit(ast.parse(content))).encode()
        hasher.update(content)
    return hasher.hexdigest()[:16]


class _DocstringRemover(ast.NodeTransformer):
    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            return None
        # Most nodes are inside expressions, which contain no docstring.
        return node if isinstance(node, ast.expr) else self.generic_visit(node)
