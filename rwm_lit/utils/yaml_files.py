"""Reading YAML as people write it, with errors that name the line."""

from pathlib import Path

import yaml

from rwm_lit.errors import UserError


def compose(path: Path) -> yaml.Node | None:
    try:
        node: yaml.Node | None = yaml.compose(path.read_bytes(), yaml.SafeLoader)
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        raise UserError(f"{path}, line {line}: not valid YAML: {error.problem}") from error
    except yaml.YAMLError as error:
        raise UserError(f"{path} is not text in UTF-8") from error
    return node


def check_unique_keys(node: yaml.Node | None, path: Path, prefix: str = "") -> None:
    """Left alone, a repeated key would hide the first."""
    seen = set()
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        if not isinstance(key, yaml.ScalarNode):
            raise UserError(f"{path}, line {key.start_mark.line + 1}: put this value in quotes")
        if (name := f"{prefix}{key.value}") in seen:
            raise UserError(f"{path}, line {key.start_mark.line + 1}: {name} is given twice")
        seen.add(name)
        check_unique_keys(value, path, f"{name}.")
