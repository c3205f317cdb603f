"""Small programs that fail, each with the reason that it must be given. `*` in a reason stands for any text."""

import shlex
from typing import NamedTuple

OOM = "CUDA out of memory. Tried to allocate 2.00 GiB."
PRELUDE = f"""\
import ctypes, logging, os, resource, signal, sys, threading, traceback
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
logging.basicConfig(level='INFO', format='%(asctime)s %(levelname)s %(name)s: %(message)s')
class OutOfMemoryError(RuntimeError): pass
def allocate(): raise OutOfMemoryError('{OOM}')
def resume(): open('last.ckpt')
def caught(work, handle):
    try: work()
    except Exception as error: handle(error)
def rounds(count):
    for number in range(count): print(f'round {{number}}: reward=0.{{number}}')
"""
AFRESH = "try: resume()\nexcept OSError: logging.exception('starting afresh')\n"
NO_CHECKPOINT = "caught(resume, lambda _: logging.exception('could not read the checkpoint'))\n"
HALVES = "print('batch size 512: CUDA out of memory, trying 256')\n"
LABELS = "the label file has 999 classes"
KERNEL = (
    "for thread in range(64): print(f'/src/cuda/Indexing.cu:1146: indexSelect: block: [3,0,0], '"
    " f'thread: [{thread},0,0] Assertion `index < size` failed.')\n"
)
CUBLAS = "raise RuntimeError('CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`')"
ASSERTION = "Assertion `index < size` failed in a GPU kernel, at Indexing.cu:1146"


class Program(NamedTuple):
    code: str
    reason: str
    wrapper: str = "{}"  # the bash around it

    def write(self, path):
        """Write the program to this file, and return the command that runs it."""
        path.write_text(PRELUDE + self.code)
        return self.wrapper.format(f"python -S {path.name}")


def wrapped(code, reason, *lines):
    echoes = "".join(f"echo {shlex.quote(line)}; " for line in lines)
    return Program(code, reason, "{}; status=$?; date; " + echoes + "exit $status")


SURVIVED_ERRORS = {
    "exit long after": Program(AFRESH + "rounds(200); sys.exit('diverged')", "diverged (exit status 1)"),
    "exit at once": Program(AFRESH + "sys.exit('lr must be positive')", "lr must be positive (exit status 1)"),
    "exit after one line": Program(
        NO_CHECKPOINT + f"print('reading labels'); sys.exit('{LABELS}')", f"{LABELS} (exit status 1)"
    ),
    "exit that may be about it": Program(
        NO_CHECKPOINT + f"sys.exit('{LABELS}')", f"{LABELS} (exit status 1, after FileNot*"
    ),
    "exit that reads like progress": Program(
        AFRESH + "rounds(3); sys.exit('step 3: reward is NaN')", "step 3: reward is NaN (*"
    ),
    "printed traceback": Program(
        f"try: resume()\nexcept OSError: traceback.print_exc(); print('continuing without it')\nsys.exit('{LABELS}')",
        f"{LABELS} (exit status 1)",
    ),
    "logged as a warning": Program(
        f"caught(resume, lambda _: logging.warning('no checkpoint', exc_info=True)); rounds(2); sys.exit('{LABELS}')",
        f"{LABELS} (exit status 1)",
    ),
    "in a thread": Program(
        f"thread = threading.Thread(target=resume); thread.start(); thread.join(); rounds(2); sys.exit('{LABELS}')",
        f"{LABELS} (exit status 1)",
    ),
    "then a logged error": Program(
        AFRESH + f"logging.error('{LABELS}'); sys.exit(2)", f"ERROR root: {LABELS} (exit status 2)"
    ),
    "then a wrapper's line": wrapped(AFRESH + f"sys.exit('{LABELS}')", f"{LABELS} (exit status 1)", "job finished"),
    "then no words": Program(
        AFRESH + "logging.info('model built'); sys.exit(3)", "exit status 3, after: INFO root: model built"
    ),
}
FATAL_ERRORS = {
    "logged": Program(
        "try: resume()\nexcept OSError: logging.exception('training failed'); print('Cleaning up'); sys.exit(1)",
        "FileNotFoundError: *'last.ckpt'",
    ),
    "with a long message": Program(
        "raise ValueError('no such model.\\nPass a token if it is private.')", "ValueError: no such model."
    ),
    "under a wrapper": wrapped("resume()", "FileNotFoundError: *'last.ckpt'", "ERROR: fit.py failed with exit code 1"),
    "under a talkative wrapper": wrapped("resume()", "FileNotFoundError: * (then ask for help)", "ask for help"),
}
SIGNALS = {
    "kill": Program("print('error: no metrics server'); os.kill(os.getpid(), 9)", "killed by SIGKILL"),
    "kill after an exception": Program(AFRESH + "os.kill(os.getpid(), 9)", "killed by SIGKILL"),
    "crash": Program("print('error: no metrics server'); print('building'); ctypes.string_at(0)", "killed by SIGSEGV"),
    "crash at once": Program(
        "print('error: no model'); ctypes.string_at(0)", "killed by SIGSEGV, after: error: no model"
    ),
    "crash under a wrapper": wrapped(NO_CHECKPOINT + "ctypes.string_at(0)", "killed by SIGSEGV"),
    "crash that a wrapper hides": Program(
        "ctypes.string_at(0)", "killed by SIGSEGV", "{} || {{ echo Failed; exit 1; }}"
    ),
    "crash with a stack": Program(
        "import faulthandler; faulthandler.enable(); ctypes.string_at(0)", "killed by SIGSEGV"
    ),
    "abort": Program(
        "getattr(ctypes.CDLL(None), '__assert_fail')(b'rows > 0', b'fit.c', 7, b'main')",
        "killed by SIGABRT, after: *fit.c:7: main: Assertion `rows > 0' failed.",
    ),
    "abort after an exception": Program(AFRESH + "rounds(1); os.abort()", "killed by SIGABRT"),
}
LOG_LEVELS = {
    "info after an error": Program(
        "logging.error('shard 3 is empty'); logging.info('0 failed samples'); sys.exit(1)",
        "ERROR root: shard 3 is empty (exit status 1)",
    ),
    "a warning after an error": Program(
        "logging.error('shard 3 is empty'); logging.warning('could not send the report'); sys.exit(1)",
        "ERROR root: shard 3 is empty (exit status 1)",
    ),
    "an error that reads like progress": Program(
        "logging.error('step 9: loss 1e9 is too large'); logging.error('Training failed'); sys.exit(1)",
        "ERROR root: step 9: loss 1e9 is too large (exit status 1)",
    ),
    "much work after an error": Program(
        "logging.error('shard 3 is empty')\nfor n in range(99): logging.info('step %d', n)\nsys.exit(1)",
        "exit status 1, after: ERROR root: shard 3 is empty",
    ),
}
SURVIVED_OOMS = {
    "then an exit": Program(HALVES + f"sys.exit('{LABELS}')", f"{LABELS} (exit status 1)"),
    "then an exception": Program(
        HALVES + "raise ValueError('found cuda:0 and cpu')", "ValueError: found cuda:0 and cpu"
    ),
    "then a CUDA error": Program(
        HALVES + "raise OSError('CUDA error: invalid device')", "OSError: CUDA error: invalid device"
    ),
    "then a vague exception": Program(
        HALVES + "raise OSError('failed to load labels')", "OSError: failed to load labels"
    ),
    "then an exception in the handler": Program(
        f"try: allocate()\nexcept OutOfMemoryError: {HALVES.strip()}; resume()", "FileNotFoundError: *'last.ckpt'"
    ),
    "printed": Program(
        f"caught(allocate, print); print('256 fits'); sys.exit('{LABELS}')", f"{LABELS} (exit status 1)"
    ),
    "logged": Program(
        "caught(allocate, lambda _: logging.exception('512 is too large')); logging.info('using half'); resume()",
        "FileNotFoundError: *'last.ckpt'",
    ),
    "then a crash": Program(HALVES + "ctypes.string_at(0)", "killed by SIGSEGV"),
}
SPOILED_CUDA = {
    "assertion first": Program(KERNEL + CUBLAS, ASSERTION),
    "assertion printed last": Program(f"import atexit; atexit.register(exec, {KERNEL!r}, {{}})\n{CUBLAS}", ASSERTION),
    "illegal access": Program(
        f"print('RuntimeError: CUDA error: an illegal memory access was encountered')\n{CUBLAS}",
        "RuntimeError: CUDA error: an illegal memory access was encountered",
    ),
}
TRUE_OOMS = {
    "raised": Program("allocate()", f"OutOfMemoryError: {OOM}"),
    "under a wrapper": wrapped(
        "allocate()", f"OutOfMemoryError: {OOM}*", "=== sweep over lr ===", "results are in out/"
    ),
    "logged": Program(
        "try: allocate()\nexcept Exception: logging.exception('Run failed'); logging.info('paging'); sys.exit(1)",
        f"OutOfMemoryError: {OOM}",
    ),
    "printed with advice": Program(
        "caught(allocate, print); print('peak memory: 9 GiB'); sys.exit('Try reducing the batch size')", OOM
    ),
    "advice on the same line": Program(
        "sys.exit('CUDA out of memory. Try reducing the batch size')", "CUDA out of memory. Try*"
    ),
    "printed, under a wrapper": wrapped("caught(allocate, print); sys.exit(1)", f"{OOM}*", "sweep over lr"),
    "under a wrapper that goes on": wrapped(
        "allocate()", f"OutOfMemoryError: {OOM}*", "seed 3 failed, continuing", "1 of 3 seeds failed"
    ),
    "after a smaller batch": Program(HALVES + "print('256 fits'); rounds(3); allocate()", f"OutOfMemoryError: {OOM}"),
    "at every batch size": Program(HALVES + "sys.exit('no batch size fits')", "batch size 512: CUDA out of memory*"),
    "with its own stack": Program(
        "print('CUDA error: out of memory\\n  in alloc\\n[New LWP 7]'); os.abort()", "CUDA error: out of memory"
    ),
    "then it kills itself": Program(
        "caught(allocate, lambda _: traceback.print_exc()); os.kill(os.getpid(), 9)", f"OutOfMemoryError: {OOM}"
    ),
    "before buffered output": Program(
        "print('cudaMalloc failed: out of memory\\nreading the mesh\\nbuilding the tree'); sys.exit(1)",
        "cudaMalloc failed: out of memory*",
    ),
}
OTHER_FAILURES = {
    f"{kind}, {name}": program
    for kind, programs in {
        "a survived error": SURVIVED_ERRORS,
        "a fatal error": FATAL_ERRORS,
        "a signal": SIGNALS,
        "log levels": LOG_LEVELS,
        "a survived lack of memory": SURVIVED_OOMS,
        "spoiled CUDA": SPOILED_CUDA,
    }.items()
    for name, program in programs.items()
}
