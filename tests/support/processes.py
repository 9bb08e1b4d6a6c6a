"""Running Python in a process of its own."""

import subprocess
import sys
import textwrap


def python(*arguments, check=True, timeout=600, **options):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def run_code(code, **options):
    return python("-c", textwrap.dedent(code), **options)
