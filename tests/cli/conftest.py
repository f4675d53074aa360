import sys
from typing import NamedTuple

import numpy as np
import pytest

from steadfact.cli.app import main


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str


@pytest.fixture
def run_command(capsys, monkeypatch, tmp_path, table, tensor):
    """Return a function that runs a command in this process, which saves each test a compilation."""
    monkeypatch.chdir(tmp_path)
    table.to_csv("table.csv", index=False)
    table.corr().rename_axis("variable").to_csv("cor.csv")
    table.assign(sex="f").to_csv("text.csv", index=False)
    np.save("tensor.npy", tensor)
    np.save("negative.npy", -abs(tensor))
    np.save("vector.npy", np.ones(4))
    np.savez("ragged.npz", data=np.vstack(tensor), lengths=[20] * 25, other=table)

    def run_main(command):
        monkeypatch.setattr(sys, "argv", ["steadfact", *command.split()])
        with pytest.raises(SystemExit) as exit_info:
            main()
        captured = capsys.readouterr()
        return CommandResult(exit_code=exit_info.value.code, stdout=captured.out, stderr=captured.err)

    return run_main
