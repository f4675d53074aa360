"""Run a command in this checkout's virtual environment, which is created on first use.

python3 run.py steadfact demo
python3 run.py pytest
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
PYTHON_VERSION = (ROOT / ".python-version").read_text().strip()
ENVIRONMENT = ROOT / f".venv-{PYTHON_VERSION}"
SCRIPT_DIRECTORY = ENVIRONMENT / ("Scripts" if os.name == "nt" else "bin")
INTERRUPT_EXIT_CODE = 130


def find_interpreter() -> str:
    if f"{sys.version_info.major}.{sys.version_info.minor}" == PYTHON_VERSION:
        return sys.executable
    interpreter = shutil.which(f"python{PYTHON_VERSION}")
    if interpreter is None:
        sys.exit(
            f"steadfact's libraries need Python {PYTHON_VERSION}. Install it, and run this file with it."
        )
    return interpreter


def install_project(extras: str) -> None:
    expected_stamp = (ROOT / "pyproject.toml").read_bytes() + os.fsencode(ROOT)
    stamp_path = ENVIRONMENT / f"installed{extras}"
    if stamp_path.exists() and stamp_path.read_bytes() == expected_stamp:
        return
    print(f"Installing into {ENVIRONMENT.name} (a minute or two, once) ...", file=sys.stderr)
    create_command = [find_interpreter(), "-m", "venv", ENVIRONMENT]
    pip_command = [SCRIPT_DIRECTORY / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    for command in create_command, [*pip_command, "--editable", f".{extras}"]:
        if subprocess.call(command, cwd=ROOT, stdout=sys.stderr) != 0:
            sys.exit("The installation failed; the message is above.")
    stamp_path.write_bytes(expected_stamp)


def main() -> None:
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    program, *arguments = sys.argv[1:]
    install_project("" if program == "steadfact" else "[test,lint]")
    # Compiling modules only when they are imported halves the installation time, but needs a bytecode cache.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    try:
        sys.exit(subprocess.call([SCRIPT_DIRECTORY / program, *arguments]))
    except FileNotFoundError:
        sys.exit(f"There is no program {program!r} in {ENVIRONMENT.name}.")
    except KeyboardInterrupt:
        sys.exit(INTERRUPT_EXIT_CODE)


if __name__ == "__main__":
    main()
