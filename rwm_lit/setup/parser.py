"""The argument parser: strict about config files, and with errors of one line."""

import difflib
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NoReturn

import yaml
from lightning.pytorch.cli import LightningArgumentParser

from rwm_lit.errors import UserError
from rwm_lit.runs.run_folder import is_own_config
from rwm_lit.utils.yaml_files import check_unique_keys, compose

PACKAGE = Path(__file__).parents[1]
PRESET_HOMES = (PACKAGE, PACKAGE.parent)  # of conf/, in a wheel and in a checkout
NULL = "tag:yaml.org,2002:null"


class Parser(LightningArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def inherit(self, settings: Mapping[str, Any]) -> None:
        """Use these values as defaults. A setting that is linked to another follows that one."""
        self.own_defaults = self.get_defaults()
        linked = {action.dest for action in self._actions if hasattr(action, "target")}
        self.set_defaults({k: settings[k] for k in settings.keys() & {*self._names()} - linked})

    def parse_args(self, args: Sequence[str] | None = None, **options: Any) -> Any:  # type: ignore[override]
        given = sys.argv[1:] if args is None else args
        words = [
            w for arg in given for w in (arg.split("=", 1) if arg[:9] == "--config=" else [arg])
        ]
        words = ["--help" if word == "--help_all" else word for word in words]
        for i, word in enumerate(words[:-1]):
            if word in ("--config", "-c"):
                words[i + 1] = str(_find_config(words[i + 1]))
        config = super().parse_args(_with_run_dir_last(words), **options)
        for name, default in self.own_defaults.items():
            if default is not None and config.get(name) is None:
                raise UserError(f"{name} has no value; its default is {default}")
        return config

    def format_help(self, *args: Any) -> str:
        """Without the validators' reprs, which say nothing to a user."""
        text = str(super().format_help(*args))
        text = re.sub(r"(?s)\(type:(?:(?!\(type:).)*?,\s+default:", "(default:", text)
        return re.sub(r"(?s)\s+\(type:\s+Annotated.*?>\]\)", "", text)  # of linked arguments

    def parse_path(self, path: Any, _children: tuple[Path, ...] = (), **options: Any) -> Any:
        """Read a config file over the files that its `extends` names."""
        if (own := Path(path).resolve()) in _children:
            raise UserError(f"{path} extends itself")
        check_unique_keys(root := compose(Path(path)), Path(path))
        parents = _take_parents(root)
        text = yaml.serialize(root) if root and self._check_section(root, "", str(path)) else "{}"
        config = self.parse_string(text, **options)
        for parent in reversed(parents):
            file = own.parent / parent if (own.parent / parent).is_file() else _find_config(parent)
            config = self.parse_path(file, (*_children, own), **options).update(config)
        if is_own_config(Path(path)):
            # It stands for the folder that it is now in. A file that extends it is another run.
            config.pop("run_dir")
            if not _children:
                config.run_dir = str(Path(path).absolute().parent)
            if config.get("ckpt_path") in (None, "last"):  # only the user may ask to resume
                config.pop("ckpt_path")
        return config

    def error(self, message: str, ex: Exception | None = None) -> NoReturn:
        if unknown := re.match(r"unrecognized arguments: --([^\s=]+)", message):
            raise UserError(self._unknown(unknown[1])) from ex
        if bad := re.match(r'Parser key "(\S+)":(.*)(?:Got|Given) value: (.*)', message, re.DOTALL):
            key, reasons, value = bad.groups()
            rule = re.search(
                r"(?:Input should be|Expected) (.*?)(?: \[type=|\.? ?$)", reasons, re.M
            )
            wanted = (
                re.sub(r"<class '(\w+)'>|a typing\.Literal", r"\1", rule[1]) if rule else reasons
            )
            raise UserError(
                f"{key} is {value}; it must be {wanted.replace('[', 'one of [')}"
            ) from ex
        raise UserError(message) from ex

    def _check_section(self, node: yaml.Node, prefix: str, path: str) -> bool:
        """Refuse unknown keys, and say whether the section sets anything.

        Left alone, an empty section would undo all that earlier files set in it.
        """
        if node.tag == NULL:
            return False
        if not isinstance(node, yaml.MappingNode):
            raise UserError(
                f"{path}, line {node.start_mark.line + 1}: expected `name: value` lines"
            )
        names, kept = self._names(), []
        for key, value in node.value:
            name, where = f"{prefix}{key.value}", f"{path}, line {key.start_mark.line + 1}"
            is_section = any(known.startswith(f"{name}.") for known in names)
            if not is_section and name.removesuffix("+") not in names:
                raise UserError(f"{where}: {self._unknown(name)}")
            if not is_section or self._check_section(value, f"{name}.", path):
                kept.append((key, value))
        node.value = kept
        return bool(kept)

    def _names(self) -> list[str]:
        return [action.dest for action in self._actions if not action.dest.endswith("help")]

    def _unknown(self, name: str) -> str:
        names, leaf = self._names(), name.rpartition(".")[2]
        misplaced = [known for known in names if known.rpartition(".")[2] == leaf]
        near = difflib.get_close_matches(
            name, misplaced or names, n=1, cutoff=0 if misplaced else 0.6
        )
        return f"unknown setting {name}" + (f"; did you mean {near[0]}?" if near else "")


def _with_run_dir_last(words: list[str]) -> list[str]:
    """So that no config file can point a run away from the folder that the user typed."""
    typed = [
        word if "=" in word else f"{word}={following}"
        for word, following in zip(words, [*words[1:], ""], strict=False)
        if word.startswith("--run_dir=") or (word == "--run_dir" and following)
    ]
    return [*words, *typed[-1:]]


def _take_parents(root: yaml.Node | None) -> list[str]:
    """Remove `extends` from a config, and return the file names that it holds."""
    if not isinstance(root, yaml.MappingNode):
        return []
    named = [value for key, value in root.value if key.value == "extends"]
    root.value = [(key, value) for key, value in root.value if key.value != "extends"]
    lists = (node.value if isinstance(node, yaml.SequenceNode) else [node] for node in named)
    return [str(node.value) for nodes in lists for node in nodes]


def _find_config(name: str) -> Path:
    """The user's own file, or else the preset of that name."""
    own = Path(name).expanduser()
    presets = [home / name for home in PRESET_HOMES if own.parts[:1] == ("conf",)]
    for path in own, *presets:
        if path.is_file():
            return path
    raise UserError(f"there is no config file at {name}")
