import ast
import re

from tests.support.data import ROOT, shipped

SOURCES = sorted((ROOT / "fusedsl").rglob("*.py"))
BASICS = {"errors", "files", "ir"}
MAY_IMPORT = {
    "ir": BASICS,
    "analysis": BASICS,
    "language": BASICS,
    "hosts": BASICS | {"analysis"},
    "compiling": BASICS | {"analysis", "language"},
    "matching": BASICS | {"analysis", "language", "compiling"},
    "rewriting": BASICS | {"analysis", "language", "matching"},
    "simplifying": BASICS | {"analysis", "language", "matching", "rewriting"},
    "diagnosing": BASICS | {"analysis", "language", "compiling", "matching", "rewriting"},
    "verifying": BASICS | {"hosts", "rewriting"},
    "testing": BASICS
    | {"analysis", "language", "matching", "rewriting", "hosts", "verifying", "engine"},
    "editing": BASICS | {"language", "hosts", "__version__"},
    "authoring": BASICS | {"analysis", "language", "compiling", "matching", "rewriting"},
}
ONLY_IN = {
    "lark": "language",
    **dict.fromkeys(("pygls", "lsprotocol"), "editing"),
    **dict.fromkeys(("google", "tensorflow", "onnx", "onnxruntime"), "hosts"),
}


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way():
    for path in SOURCES:
        package = path.relative_to(ROOT).parts[1]
        for top, *rest in imports(path):
            assert ONLY_IN.get(top, package) == package, path
            if top == "fusedsl" and package in MAY_IMPORT:
                assert rest[0] in MAY_IMPORT[package] | {package}, path
            if top == "fusedsl" and rest[0] == "cli":
                assert package in ("cli", "__main__.py"), path


def test_the_engine_names_no_rule_scope_or_fused_op():
    names = {name for rule in shipped() for name in (rule.name, rule.op, rule.scope) if name}
    names -= {rule.op for rule in shipped("ConvBatchNorm")}  # it leaves the op that it found
    mentioned = re.compile(rf"\b({'|'.join(names)})\b")
    sources = [path for path in SOURCES if path.name != "revisions.py"]  # the standard's history
    assert [(path.name, *m) for path in sources if (m := mentioned.findall(path.read_text()))] == []
