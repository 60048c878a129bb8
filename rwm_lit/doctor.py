"""Check this machine and a config before a long run, and say how to fix what would fail.

It takes the options of `fit`. With none, it checks conf/quickstart.yaml.
"""

import sys
from collections.abc import Callable, Sequence

from rwm_lit.cli.common import ArgumentParser, command, quiet_libraries
from rwm_lit.errors import UserError


def doctor(arguments: Sequence[str] | None = None) -> bool:
    """Run the checks, and return whether all passed."""
    _, options = ArgumentParser("doctor", __doc__).parse_with_settings(arguments)
    try:
        quiet_libraries()
        from rwm_lit.cli.checks import Checks, gpu, versions
    except ImportError as error:
        print(f"FAIL  versions     {error}; in the project's folder, run: pip install .")
        return False
    checks = Checks(options or ["--config=conf/quickstart.yaml", "--ckpt_path=last"])
    passed = [_passes(check) for check in (versions, gpu, checks.config)]
    if passed[-1]:
        passed += map(_passes, (checks.environment, checks.judge, checks.memory))
        if passed[-1]:
            passed += map(_passes, (checks.model, checks.disk))
    return all(passed)


def _passes(check: Callable[[], str]) -> bool:
    try:
        print(f"ok    {check.__name__:13}{check()}", flush=True)
    except UserError as error:
        print(f"FAIL  {check.__name__:13}{' '.join(str(error).split())}", flush=True)
        return False
    return True


if __name__ == "__main__":
    with command():
        sys.exit(0 if doctor() else 1)
