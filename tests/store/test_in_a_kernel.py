import subprocess
import sys

KERNEL = """
import sys, types
shell = types.SimpleNamespace(config={"IPKernelApp": {}})
sys.modules.update(IPython=types.ModuleType("IPython"), ipywidgets=None)
sys.modules["IPython"].get_ipython = lambda: shell
from pts.store.duck import blank_connection
print(blank_connection().sql("select current_setting('enable_progress_bar')").fetchall())
"""


def test_a_connection_opens_in_a_kernel_that_has_no_widgets():
    done = subprocess.run([sys.executable, "-c", KERNEL], capture_output=True, text=True)
    assert done.stdout == "[(False,)]\n", done.stderr
