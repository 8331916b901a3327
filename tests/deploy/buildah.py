"""Building and running the real Dockerfile with no Docker engine and no image registry. Needs root."""

import json
import os
import signal
import ssl
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

ROOT = Path(__file__).parents[2]
BASE_ARCHIVE = Path.home() / ".cache" / "nearkit-deploy" / "bookworm.tar"


def base_archive():
    """Debian with Python, standing in for the python:slim image. Made once."""
    if not BASE_ARCHIVE.exists():
        BASE_ARCHIVE.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as scratch:
            tree, draft = Path(scratch, "tree"), BASE_ARCHIVE.with_suffix(".draft")
            packages = "--include=python3,python3-venv,ca-certificates"
            subprocess.run(["debootstrap", "--variant=minbase", packages, "bookworm", tree], check=True)
            subprocess.run(["tar", "-C", tree, "--exclude=*.deb", "-cf", draft, "."], check=True)
            draft.rename(BASE_ARCHIVE)
    return BASE_ARCHIVE


class Image:
    """The image, kept in `store`, apart from any others on the machine."""

    def __init__(self, store, targets, context=ROOT):
        self.buildah = [
            "buildah",
            "--root",
            store / "root",
            "--runroot",
            store / "run",
            "--storage-driver=vfs",
        ]
        base = self.call("from", "scratch")
        self.call("add", base, base_archive(), "/")
        self.call("commit", "--rm", "--format=docker", base, "localhost/base")
        authorities = ssl.get_default_verify_paths().cafile
        options = [
            "--isolation=chroot",
            "--pull-never",
            "--format=docker",
            f"--secret=id=ca,src={authorities}",
        ]
        options += ["--build-arg=BASE=localhost/base", f"--build-arg=TARGETS={targets}"]
        build = [*self.buildah, "build", *options, "-f", "docker/Dockerfile", "-t", "localhost/nearkit", "."]
        subprocess.run(build, cwd=context, check=True)
        self.config = json.loads(self.call("inspect", "--type=image", "localhost/nearkit"))["Docker"][
            "config"
        ]

    def call(self, *arguments):
        return subprocess.check_output([*self.buildah, *arguments], text=True).strip()

    @contextmanager
    def container(self, volumes, environment):
        name = self.call("from", "--pull-never", "localhost/nearkit")
        options = [f"--volume={outside}:{inside}" for outside, inside in volumes.items()]
        options += [f"--env={variable}={value}" for variable, value in environment.items()]
        try:
            yield Container([*self.buildah, "run", "--isolation=chroot", *options, name, "--"], self.config)
        finally:
            self.call("rm", name)


class Container:
    """It shares the machine's network and process ids."""

    def __init__(self, prefix, config):
        self.prefix, self.config = prefix, config

    def run(self, *command):
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True, timeout=300)

    def is_healthy(self):
        return self.run(*self.config["Healthcheck"]["Test"][1:]).returncode == 0

    @contextmanager
    def started(self):
        """Runs the image's own command. Gives buildah's process and the server's id; kills it at the end."""
        command = [
            "sh",
            "-c",
            'echo $$; exec "$@" >&2',
            "sh",
            *self.config["Entrypoint"],
            *self.config["Cmd"],
        ]
        with subprocess.Popen([*self.prefix, *command], stdout=subprocess.PIPE) as process:
            pid = int(process.stdout.readline())
            try:
                yield process, pid
            finally:
                if process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.kill(pid, signal.SIGKILL)
