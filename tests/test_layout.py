import ast

from helpers import ROOT

LAYERS = [
    {"errors", "seeding", "stopwatch", "offload", "files", "limits", "allocator"},
    {"config", "command", "ranks"},
    {"episode"},
    {"algo", "endpoint"},
    {"envs"},
    {"trace", "records"},
    {"models"},
    {"rollout", "conventions"},
    {"rewards", "credit", "belief_values", "lookahead", "preferences"},
    {"experience", "checkpoint", "optimizers", "metrics", "audit", "grounding"},
    {"warm_start", "learner", "strategy"},
    {"module"},
    {"datamodule"},
    {"callbacks"},
    {"run_folder"},
    {"arguments"},
    {"settings"},
    {"cli", "policy"},
    {"evaluation"},
    {"reporting", "viewer", "terminal_game", "exporting", "checkup"},
    {"fit", "evaluate", "report", "view", "play", "export", "doctor"},
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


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
