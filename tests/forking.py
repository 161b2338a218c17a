"""Run a stage's script in a process forked from one that has already imported torch.

Nothing of Keepsight is imported before the fork, so the stage runs its project's own copy.
"""

import multiprocessing
import os
import runpy
import sys

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["open_clip", "accelerate", "matplotlib.figure", "pydantic.main", "gin", "forking"])


def start(command, folder):
    _, _, module, *arguments = command.split()
    process = _context.Process(target=_stage, args=(module, arguments, str(folder)))
    process.start()
    return process


def _stage(module, arguments, folder):
    os.chdir(folder)
    sys.path.insert(0, folder)
    sys.dont_write_bytecode = False
    sys.argv = [module, *arguments]
    with open("stderr.log", "w") as log:  # noqa: PTH123
        os.dup2(log.fileno(), 2)
    runpy.run_module(module, run_name="__main__", alter_sys=True)
