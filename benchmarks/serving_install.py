"""The size of a fresh environment that serves an ONNX export, and the time to its first answer.

    python -m benchmarks.serving_install EXPORT PHOTO

The time runs from the start of the process, and is set beside that of a script with onnxruntime alone.
"""

import argparse
import http.client
import os
import statistics
import subprocess
import tempfile
import time
import venv
from contextlib import closing
from pathlib import Path

from benchmarks.serving import ask, form_of, server

REPOSITORY = Path(__file__).parents[1]
ROUNDS = 7
# It checks no file, and only squeezes the photo.
BARE = """
import sys, numpy, onnxruntime
from PIL import Image
session = onnxruntime.InferenceSession(sys.argv[1] + "/model.onnx")
pixels = Image.open(sys.argv[2]).convert("RGB").resize(session.get_inputs()[0].shape[1:3])
print(session.run(None, {"prepared_images": numpy.asarray(pixels)[None]})[0].argmax(), flush=True)
"""


def megabytes(folder: Path) -> float:
    return sum(path.lstat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("export", "photo"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    given = parser.parse_args()
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as scratch:
        venv.create(scratch, with_pip=True, symlinks=True)
        python, options = Path(scratch, "bin/python"), {"env": environment, "cwd": scratch}
        install = [python, "-m", "pip", "install", "--quiet", "--compile"]
        for wanted in (["--requirement", given.export / "requirements.txt"], ["--no-deps", REPOSITORY]):
            subprocess.run([*install, *wanted], check=True, **options)
        print(f"The environment takes {megabytes(Path(scratch)):.0f} MB with pip and Python's compiled files.")
        print(f"The export takes {megabytes(given.export):.0f} MB.", flush=True)

        bare, served = [], []
        for _ in range(ROUNDS + 1):  # the first fills the system's cache of files
            started = time.perf_counter()
            with subprocess.Popen(
                [python, "-c", BARE, given.export, given.photo], stdout=subprocess.PIPE, **options
            ) as script:
                assert script.stdout.readline()
                bare.append(time.perf_counter() - started)
            started = time.perf_counter()
            with server(python, given.export, **options) as (port, _):
                with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                    assert ask(connection, form_of(given.photo.read_bytes())).status == 200
                served.append(time.perf_counter() - started)
    for name, seconds in {"the bare script": bare[1:], "keepsight serve": served[1:]}.items():
        print(f"First answer of {name}: {statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f}).")


if __name__ == "__main__":
    main()
