import os
import subprocess
import sys

import pytest

from boxplace_tasks.nursery import has_gpu_driver

pytestmark = pytest.mark.skipif(sys.platform != "linux" or has_gpu_driver(), reason="workers are never forked here")


def methods(code, **variables):
    program = f"import os; from boxplace_tasks.nursery import start_nursery as start; {code}"
    return subprocess.check_output([sys.executable, "-c", program], env=os.environ | variables, text=True).split()


def test_workers_are_not_forked_with_an_earlier_flows_variables():
    code = "print(start(), start()); os.environ['BOXPLACE_HOME'] += '2'; print(start())"
    assert methods(code) == ["forkserver", "forkserver", "spawn"]


def test_a_long_temporary_path_does_not_stop_the_fork_server(tmp_path):
    (folder := tmp_path / ("x" * 110)).mkdir()
    assert methods("print(start())", TMPDIR=str(folder)) == ["forkserver"]
