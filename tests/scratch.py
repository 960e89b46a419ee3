"""A scratch project in a real git repository, driven through the public commands."""

import json
import os
import subprocess
import sys
import textwrap
from dataclasses import dataclass

_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "tests"), ("EMAIL", "tests@example.invalid"))
}


@dataclass
class Outcome:
    status: int
    stdout: str
    stderr: str
    report: dict | None = None

    @property
    def text(self):
        return self.stdout + self.stderr

    @property
    def verdicts(self):
        return {workload["id"]: workload["verdict"] for workload in self.report["workloads"]}

    def workload(self, workload_id):
        return next(workload for workload in self.report["workloads"] if workload["id"] == workload_id)

    def figures(self, workload_id):
        return {row["name"]: row for row in self.workload(workload_id)["figures"]}


class Scratch:
    def __init__(self, root, *, init=True):
        self.root = root
        self.temp = root.parent / f"{root.name}-tmp"
        self.temp.mkdir(parents=True, exist_ok=True)
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("PYTEST_", "GITHUB_", "GIT_"))}
        self.env = inherited | _IDENTITY | {"GIT_CONFIG_GLOBAL": os.devnull, "COLUMNS": "160"}
        self.env |= {"TMPDIR": str(self.temp), "REGRESSGATE_CACHE": str(root.parent / "cache")}
        self.env |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "regressgate.plugin"}
        if init:
            self.write("pytest.ini", "[pytest]\n")
            self.write(".gitignore", "__pycache__/\n")
            self.git("init", "-q", "-b", "main")

    def load_every_plugin(self):
        """As in a user's environment. It costs a second a run, so the default is our plugin alone."""
        del self.env["PYTEST_DISABLE_PLUGIN_AUTOLOAD"], self.env["PYTEST_PLUGINS"]

    def add_to_path(self, folder):
        self.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), self.env.get("PYTHONPATH")]))

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text), encoding="utf-8")
        return path

    def edit(self, name, old, new):
        text = (self.root / name).read_text(encoding="utf-8")
        assert old in text
        (self.root / name).write_text(text.replace(old, new), encoding="utf-8")

    def declare(self, defaults=None, **workloads):
        """Writes the workload file. JSON is YAML too."""
        document = {"defaults": defaults or {}, "workloads": workloads}
        body = "".join(f"{key}: {json.dumps(value)}\n" for key, value in document.items())
        self.write("configs/workloads.yaml", f"regressgate: 1\n{body}")

    def git(self, *arguments):
        # Newer versions of git would go on working in .git after the command has ended.
        done = self.run("git", "-c", "maintenance.auto=false", *arguments)
        assert done.status == 0, done.text
        return done.stdout.strip()

    def commit(self, message="change"):
        self.git("add", "-A")
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def start(self, *command, cwd=None):
        return subprocess.Popen(
            [str(word) for word in command],
            cwd=cwd or self.root,
            env=self.env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        )

    def run(self, *command, cwd=None):
        process = self.start(*command, cwd=cwd)
        stdout, stderr = process.communicate()
        return Outcome(process.returncode, stdout, stderr)

    def cli(self, *arguments, cwd=None):
        return self.run(sys.executable, "-m", "regressgate", *arguments, cwd=cwd)

    def pytest(self, *arguments, cwd=None):
        return self.run(sys.executable, "-m", "pytest", *arguments, cwd=cwd)

    def gate(self, *arguments, against=None, cwd=None):
        paired = [f"--regressgate-against={against}"] if against else []
        outcome = self.pytest("--regressgate", *paired, *arguments, cwd=cwd)
        outcome.report = self.report()
        return outcome

    def report(self):
        path = self.root / "regressgate-report" / "report.json"
        return json.loads(path.read_bytes()) if path.exists() else None
