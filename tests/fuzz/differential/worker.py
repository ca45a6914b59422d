"""Runs cases in a process of its own, which a crash or a sanitizer may end."""

import multiprocessing
import os
import signal
import tempfile

from gradients import check_gradient
from library import Library
from trial import Outcome, plan_case, run_case

CASE_SECONDS = 300


def serve(connection, library_path, margin, device, arch, gradients, log):
    os.environ["TKC_SHIM_ARCH"] = arch
    os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), 2)
    library = Library(library_path)
    while case := connection.recv():
        signal.alarm(CASE_SECONDS)
        if gradients:
            outcome = check_gradient(library, case, runs_code=device in ("shim", "gpu"))
        else:
            outcome = plan_case(library, case, arch, times_nvrtc=device == "nvrtc")
            if not outcome.failed and device != "nvrtc":
                outcome = run_case(library, case, margin, times_nvrtc=device == "gpu")
        connection.send(outcome)
        signal.alarm(0)


class Worker:
    def __init__(self, library_path, margin, folder, device, arch, gradients):
        self.settings = (library_path, margin, device, arch, gradients)
        descriptor, self.log = tempfile.mkstemp(dir=folder)
        os.close(descriptor)
        self.process, self.is_retired = None, False

    def retire(self):
        """Another thread may call this, to cut a case short."""
        self.is_retired = True
        if (process := self.process) and process.pid:
            process.kill()

    def start(self):
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(["worker"])
        self.connection, far_end = context.Pipe()
        arguments = (far_end, *self.settings, self.log)
        self.process = context.Process(target=serve, args=arguments, daemon=True)
        self.process.start()
        far_end.close()

    def run(self, case):
        if self.is_retired:
            return Outcome("not run")
        if not self.process:
            self.start()
        os.truncate(self.log, 0)
        try:
            self.connection.send(case)
            outcome = self.connection.recv()
        except (EOFError, ConnectionError):
            self.process.join()
            late = self.process.exitcode == -signal.SIGALRM
            outcome = Outcome("no answer in time" if late else "a crash", True)
        # A failed launch may leave the context unusable.
        if not self.process.is_alive() or outcome.verdict.endswith(("launch", "wait", "host")):
            self.process.kill()
            self.process = None
        with open(self.log, errors="replace") as log:
            outcome.details += log.read(3000)
        return outcome
