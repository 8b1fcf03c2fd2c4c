"""Builds the wheel from a clean copy of the tracked files, and checks what it holds.

An unlisted subpackage misses the wheel silently, and a stale build/ ships deleted SQL.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

SOURCE_FOLDERS = ("pts", "schema", "sql", "ingest", "runners")


def output_of(*command: str | Path, cwd: Path, env: dict[str, str] | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def main(scratch: Path) -> None:
    root, tree, site = Path(__file__).parents[1], scratch / "tree", scratch / "site"
    tracked = output_of("git", "ls-files", cwd=root).splitlines()
    for name in tracked:
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(root / name, tree / name, follow_symlinks=False)
    output_of(sys.executable, "-m", "build", "--wheel", "--outdir", scratch, cwd=tree)
    with zipfile.ZipFile(next(scratch.glob("*.whl"))) as wheel:
        shipped = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(site)
    expected = {
        name if name.startswith("pts/") else f"pts/{name}"
        for name in tracked
        if name.split("/")[0] in SOURCE_FOLDERS and not (root / name).is_symlink()
    }
    if shipped != expected:
        sys.exit(f"missing: {sorted(expected - shipped)}\nextra: {sorted(shipped - expected)}")
    (scratch / "warehouse").mkdir()
    program = "import pts; print(pts.__file__, pts.connect().sql('from events').fetchall())"
    env = os.environ | {"PYTHONPATH": str(site), "PTS_WAREHOUSE": ""}
    result = output_of(sys.executable, "-c", program, cwd=scratch, env=env)
    if result.strip() != f"{site / 'pts' / '__init__.py'} []":
        sys.exit(f"the wheel's views did not open: {result}")
    print(f"The wheel holds exactly the {len(shipped)} tracked source files.")


with tempfile.TemporaryDirectory() as folder:
    main(Path(folder).resolve())
