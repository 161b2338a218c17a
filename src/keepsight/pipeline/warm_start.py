"""Under `dvc repro`, import torch once and not in every stage, where it takes longer than many stages' work.

The first stage that needs torch leaves a copy of itself behind, before it has loaded any of the project. A later stage
asks that copy to fork, lends the fork its terminal, and ends as the fork ends. So every stage still has a process of
its own, and reads the project's code anew. Only Linux can safely fork a process that has imported torch.
"""

import gc
import os
import runpy
import signal
import socket
import struct
import sys
import time
import traceback
from contextlib import suppress
from hashlib import sha256
from importlib import import_module, invalidate_caches
from pathlib import Path
from typing import NoReturn

from keepsight.distributed.roles import is_launched

OFF = "KEEPSIGHT_COLD_START"
_WITH_TORCH = {"method", "backbone", "zero_shot", "features", "photos", "train", "evaluate", "changes"}
_SOMETIMES_WITH_TORCH = {"views", "encode_appended"}
_IDLE_SECONDS = 60  # after a longer stage, importing again hardly counts
_STREAMS = (0, 1, 2)


def hand_over() -> None:
    """Returns only if this process is to run the stage itself."""
    words = sys.orig_argv[1:]
    is_wanted = sys.platform == "linux" and "DVC_STAGE" in os.environ and not (os.environ.get(OFF) or is_launched())
    script = words[1].removeprefix("stages.") if words[:1] == ["-m"] else None
    if not (is_wanted and script in _WITH_TORCH | _SOMETIMES_WITH_TORCH):
        return
    address = _address()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as link:
        if link.connect_ex(address) == 0 and _is_the_same_user(link):
            _ask(link, [os.environ["DVC_STAGE"], *words[1:]])
            return
    if script in _SOMETIMES_WITH_TORCH:
        return
    import_module("accelerate")  # and with it, torch
    gc.freeze()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        try:
            listener.bind(address)
        except OSError:  # it is taken
            return
        listener.listen()
        dvc = os.getppid()
        if os.fork() == 0:
            _serve(listener, dvc)


def _address() -> str:
    """It differs if anything does that a fork would inherit. The leading zero makes it a name without a file."""
    loaded = [one.__file__ for name, one in sys.modules.items() if name.partition(".")[0] in ("keepsight", "stages")]
    code = [(file, Path(file).stat().st_mtime_ns) for file in loaded if file]
    environment = sorted(item for item in os.environ.items() if item[0] != "DVC_STAGE")
    inherited = [os.getppid(), Path.cwd(), sys.executable, sys.path, environment, code]
    return f"\0keepsight-{sha256(ascii(inherited).encode()).hexdigest()}"


def _is_the_same_user(link: socket.socket) -> bool:
    _, user, _ = struct.unpack("3I", link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(user == os.getuid())


def _ask(link: socket.socket, request: list[str]) -> None:
    """Returns if the copy ended before it could start the stage."""
    try:
        socket.send_fds(link, [os.fsencode("\0".join(request))], _STREAMS)
        if not link.recv(1):
            return
    except ConnectionError:
        return
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if not (status := link.recv(1)):
        sys.exit("error: The stage's process was killed. If memory ran out, lower `micro_batch`.")
    sys.exit(status[0])


def _serve(listener: socket.socket, dvc: int) -> NoReturn:
    """Fork for each request, until DVC ends. Meanwhile it holds none of the caller's pipes or folders."""
    folder, handlers = Path.cwd(), {one: signal.getsignal(one) for one in (signal.SIGINT, signal.SIGCHLD)}
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # so that ended forks are cleared away
    _attach([os.open(os.devnull, os.O_RDWR) for _ in _STREAMS])
    os.chdir("/")
    listener.settimeout(0.1)
    deadline = time.monotonic() + _IDLE_SECONDS
    while time.monotonic() < deadline and Path(f"/proc/{dvc}/exe").exists():
        with suppress(TimeoutError), listener.accept()[0] as link:
            if _is_the_same_user(link) and os.fork() == 0:
                listener.close()
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                _run_stage(link, folder)
            deadline = time.monotonic() + _IDLE_SECONDS
    os._exit(0)


def _run_stage(link: socket.socket, folder: Path) -> NoReturn:
    import fcntl  # Windows has none

    request, streams, _, _ = socket.recv_fds(link, 2**16, len(_STREAMS))
    _attach(streams)
    os.chdir(folder)
    os.environ["DVC_STAGE"], *sys.argv = os.fsdecode(request).split("\0")
    invalidate_caches()
    # When the process that DVC started ends, the kernel ends this one.
    fcntl.fcntl(link, fcntl.F_SETOWN, os.getpid())
    fcntl.fcntl(link, fcntl.F_SETSIG, signal.SIGTERM)
    fcntl.fcntl(link, fcntl.F_SETFL, os.O_ASYNC)
    link.send(b"\0")  # which fails if it has ended already
    status = _status_of(sys.argv[0])
    sys.stdout.flush()
    sys.stderr.flush()
    link.send(bytes([status % 256]))
    sys.exit(status)


def _status_of(module: str) -> int:
    """As `python -m module` would end."""
    try:
        runpy.run_module(module, run_name="__main__", alter_sys=True)
    except SystemExit as end:
        if end.code is None or isinstance(end.code, int):
            return end.code or 0
        print(end.code, file=sys.stderr)
    except Exception:
        traceback.print_exc()
    else:
        return 0
    return 1


def _attach(files: list[int]) -> None:
    for stream, file in zip(_STREAMS, files, strict=True):
        os.dup2(file, stream)
        os.close(file)
