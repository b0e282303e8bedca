"""The program that loads the engine once, and forks a process for each job.

It is started without the service's credentials and never sees a job's data, so each fork is as
clean as a new process, and is ready in milliseconds. Its input is a socket to its worker, on which
each request is a folder with two descriptors. It ends when that socket closes.
"""

import gc
import os
import signal
import socket
import sys
from pathlib import Path

from lowtide_workers.job import main as job
from lowtide_workers.job.supervisor import supervise

_MOST_PATH_BYTES = 4096


def main() -> None:
    if job.CAN_FORK:
        job.load_engine()
        gc.freeze()  # Or each fork's collector would copy every page that holds an object.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as requests:
        while (request := socket.recv_fds(requests, _MOST_PATH_BYTES, 2))[0]:
            folder, (channel, lifeline), *_ = request
            if os.fork() == 0:
                requests.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                try:
                    supervise(Path(os.fsdecode(folder)), channel, lifeline)
                finally:
                    os._exit(0)
            os.close(channel)
            os.close(lifeline)


if __name__ == "__main__":
    main()
