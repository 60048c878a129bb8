import ast

from helpers import ROOT

LAYERS = [
    *("errors", "utils", "config", "episode", "algo", "envs", "trace", "models", "inference"),
    *("rollout", "rewards", "metrics", "runs", "training", "setup", "evaluation", "cli"),
    *("fit", "evaluate", "report", "view", "play", "export", "doctor", "api"),
]
DEPTH = {name: depth for depth, name in enumerate(LAYERS)}


def test_imports_point_only_to_earlier_layers():
    package, checked = ROOT / "rwm_lit", 0
    for path in package.rglob("*.py"):
        own = path.relative_to(package).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rwm_lit"):
                for alias in node.names:
                    other = f"{node.module}.{alias.name}".split(".")[1]
                    assert other == own or DEPTH[other] < DEPTH[own], f"{path} imports {other}"
                    checked += 1
    assert checked
