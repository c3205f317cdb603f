"""Compiles the C library of worker/watch when the package is built. All else is in pyproject.toml."""

import runpy
import sysconfig
from pathlib import Path
from types import SimpleNamespace

from setuptools import Command, setup
from setuptools.command.build import build
from setuptools.errors import CompileError

WATCH = Path("gpuqueue/worker/watch")  # through the link, since an sdist has the files only there
# Importing it would import gpuqueue, whose dependencies are not installed yet.
library = SimpleNamespace(**runpy.run_path(str(WATCH / "build.py")))


class BuildLibrary(Command):
    """Puts the library beside build.py: in the wheel, or for an editable install in the checkout."""

    editable_mode = False  # setuptools sets it

    def initialize_options(self):
        self.build_lib = None

    def finalize_options(self):
        self.set_undefined_options("build_py", ("build_lib", "build_lib"))

    def run(self):
        folder = WATCH if self.editable_mode else self.build_lib / WATCH
        (folder / library.built_name()).unlink(missing_ok=True)  # another machine may have built it
        try:
            library.build_in(folder)
        except library.BuildError as error:
            raise CompileError(f"cannot build gpuqueue's C library: {error}") from None


class Build(build):
    sub_commands = (*build.sub_commands, ("build_library", None))


setup(
    cmdclass={"build": Build, "build_library": BuildLibrary},
    setup_requires=library.requirements(),  # pip installs these for the build alone
    options={"bdist_wheel": {"plat_name": sysconfig.get_platform()}},  # the library does not depend on Python's version
)
