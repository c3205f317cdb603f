"""A lab with Slurm's commands on its PATH."""

import subprocess

from tests.lab import until


class Slurm:
    def __init__(self, lab):
        self.lab, folder = lab, lab.root / "slurm commands"
        lab.run("slurm", folder)
        lab.env["PATH"] = f"{folder}:{lab.env['PATH']}"
        lab.env["TMPDIR"] = str(lab.root)  # a runner that is killed leaves its folder there

    def run(self, line, code=0, timeout_s=150):
        """Run a line of bash on the login node, which must exit with `code` and show no traceback of ours."""
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        child = self.lab.spawn("login", "bash", "-c", line, **pipes)
        out, err = child.communicate(timeout=timeout_s)
        assert child.returncode == code and "integrations/slurm" not in err, f"{line}\n{out}\n{err}"
        return subprocess.CompletedProcess(line, code, out, err)

    def __call__(self, line):
        return self.run(line).stdout

    def sbatch(self, script, flags=""):
        """Queue a bash script, and return its id."""
        self.write("job.sh", f"#!/bin/bash\n{script}\n")
        return int(self(f"sbatch --parsable {flags} job.sh"))

    def ended(self, job):
        """Wait for the job, and return its state and exit code."""
        self.lab.client.wait(job, timeout=120)
        return self(f"sacct -XnP -j {job} -o State,ExitCode").strip()

    def write(self, name, text):
        (self.lab.work / name).write_text(text)

    def read(self, name):
        return (self.lab.work / name).read_text()

    def shows(self, name, text):
        """Wait until the file holds the text."""
        until(lambda: (self.lab.work / name).exists() and text in self.read(name), 60, f"{text!r} in {name}")
