"""The import structure of the source: layer order, cycles, re-exports and unique class names."""

import ast
import subprocess
import sys
from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PACKAGES = ["revue_core", "revue_assets"]
# Each package or module of `revue_core` may import only from itself and from earlier ones.
LAYERS = [
    "common",
    "ingest",
    "data",
    "text",
    "search",
    "features",
    "training",
    "retrieval",
    "ranking",
    "model",
    "releases",
    "serving",
    "evaluation",
    "experiments",
    "settings",
    "settings_file",
    "lake",
    "pipeline",
    "server",
]


class SourceTree:
    """The parsed modules of `packages` under `root`, by dotted name."""

    def __init__(self, root, packages):
        self.modules = {}
        self.packages = set()
        for package in packages:
            for path in sorted((root / package).rglob("*.py")):
                name = ".".join(path.relative_to(root).with_suffix("").parts)
                if path.name == "__init__.py":
                    name = name.removesuffix(".__init__")
                    self.packages.add(name)
                self.modules[name] = ast.parse(path.read_text(encoding="utf-8"))

    def list_imports(self, module):
        """Return (module, attribute or None) per import, including local and TYPE_CHECKING ones."""
        imports = []
        for node in ast.walk(self.modules[module]):
            if isinstance(node, ast.Import):
                imports += [(alias.name, None) for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                for alias in node.names:
                    submodule = f"{node.module}.{alias.name}"
                    is_submodule = submodule in self.modules
                    imports.append((submodule, None) if is_submodule else (node.module, alias.name))
        return [(source, name) for source, name in imports if source in self.modules]

    def list_dependencies(self, module):
        """`__version__` is exempt: `revue_core` sets it without importing any other layer."""
        return {source for source, name in self.list_imports(module) if name != "__version__"}

    def find_cycle(self):
        """The modules of one import cycle, or an empty list."""
        graph = {module: self.list_dependencies(module) - {module} for module in self.modules}
        try:
            TopologicalSorter(graph).prepare()
        except CycleError as error:
            return error.args[1]
        return []

    def find_indirect_imports(self):
        """Return the imports of a name through a module that neither defines nor exports it."""
        return [
            f"{module} imports {name} from {source}"
            for module in self.modules
            for source, name in self.list_imports(module)
            if source not in self.packages and name in self._list_private_imports(source)
        ]

    def find_duplicate_classes(self):
        modules_by_class = defaultdict(list)
        for module, tree in self.modules.items():
            for node in ast.walk(tree):
                if isinstance(node, ast.ClassDef):
                    modules_by_class[node.name].append(module)
        return {name: modules for name, modules in modules_by_class.items() if len(modules) > 1}

    def _list_private_imports(self, module):
        """The names that `module` imports at the top level, and does not list in `__all__`."""
        imported_names, exported_names = set(), set()
        for node in self.modules[module].body:
            if isinstance(node, ast.Import | ast.ImportFrom):
                imported_names |= {alias.asname or alias.name for alias in node.names}
            elif isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
                exported_names = set(ast.literal_eval(node.value))
        return imported_names - exported_names


@pytest.fixture(scope="module")
def source_tree():
    return SourceTree(ROOT, PACKAGES)


def write_package(root, **sources):
    (root / "example").mkdir()
    for name, source in {"__init__": "", **sources}.items():
        (root / "example" / f"{name}.py").write_text(source)
    return SourceTree(root, ["example"])


def get_layer_index(module):
    """Return the index in `LAYERS`. The root `revue_core` and other packages come last."""
    package, _, relative_name = module.partition(".")
    if package != "revue_core" or not relative_name:
        return len(LAYERS)
    return LAYERS.index(relative_name.partition(".")[0])


def test_packages_import_only_from_earlier_layers(source_tree):
    violations = [
        f"{module} imports {dependency}"
        for module in source_tree.modules
        for dependency in source_tree.list_dependencies(module)
        if get_layer_index(dependency) > get_layer_index(module)
    ]
    assert violations == []


def test_modules_have_no_import_cycle(source_tree):
    assert source_tree.find_cycle() == []


@pytest.mark.parametrize(
    "closing_import",
    [
        "import example.first",
        "from example import first",
        "def load():\n    from example.first import VALUE",
        "if TYPE_CHECKING:\n    from example.first import VALUE",
    ],
)
def test_cycle_check_detects_an_injected_cycle(tmp_path, closing_import):
    tree = write_package(
        tmp_path, first="import example.second", second="import example.third", third=closing_import
    )
    assert set(tree.find_cycle()) == {"example.first", "example.second", "example.third"}


def test_names_are_imported_from_their_defining_module(source_tree):
    assert source_tree.find_indirect_imports() == []


def test_indirect_import_check_exempts_only_declared_exports(tmp_path):
    tree = write_package(
        tmp_path,
        definitions="PUBLIC = PRIVATE = 1",
        facade="from example.definitions import PRIVATE, PUBLIC\n__all__ = ['PUBLIC']",
        client="from example.facade import PRIVATE, PUBLIC",
    )
    assert tree.find_indirect_imports() == ["example.client imports PRIVATE from example.facade"]


def test_class_names_are_unique(source_tree):
    assert source_tree.find_duplicate_classes() == {}


def test_core_never_imports_dagster_and_imports_torch_lazily():
    script = """
import importlib, pkgutil, sys, revue_core
assert not {"torch", "polars"} & set(sys.modules)
for module in pkgutil.walk_packages(revue_core.__path__, "revue_core."):
    importlib.import_module(module.name)
assert "torch" in sys.modules
assert not {"dagster", "revue_assets"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
