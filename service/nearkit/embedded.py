"""The client's own classes over a backend in this process, with no JSON in between."""

import os
import time
from collections.abc import Callable
from contextlib import closing
from typing import Any

from nearkit.engine.backend import OPERATIONS, Backend
from nearkit.engine.backup import backup, restore
from nearkit.engine.database import Database
from nearkit.kernels.workers import Halt
from nearkit.models.requests import Distance
from nearkit.models.settings import Settings, SettingsChange
from nearkit_client import Client, Unavailable
from nearkit_client.steps import Call, Pause, Steps, Transport, drive


class EmbeddedTransport(Transport):
    remote = False

    def __init__(self, backend: Backend, address: str, pause: Callable[[float], None] = time.sleep) -> None:
        self.address = address
        self._backend, self._pause = backend, pause
        self._halt = Halt()  # one for all calls: only closing stops them

    def run(self, steps: Steps[Any]) -> Any:
        return drive(steps, self._perform)

    def _perform(self, step: Call | Pause) -> Any:
        if isinstance(step, Pause):
            return self._pause(step.seconds)
        if self._halt.reason:
            raise Unavailable("the database is closed")
        backend, (action, name, fields, _, _, file) = self._backend, step
        if operation := OPERATIONS.get(action):
            return backend.run(name, action, operation.request.parse(fields), self._halt)
        match action:
            case "list":
                return {"collections": backend.infos()}
            case "create":
                return backend.create(name, Settings.parse(fields))[0]
            case "info":
                return backend.info(name)
            case "patch":
                return backend.change(name, SettingsChange.parse(fields))
            case "drop":
                return backend.drop(name)
            case "backup":
                with closing(backup(backend, name)) as lines:
                    for text in lines:
                        file.write(text)
                return None
            case "restore":
                return restore(backend, name, file)
            case "distance":
                return backend.distance(Distance.parse(fields), self._halt)
        raise ValueError(f"{action} is not an operation")

    def close(self) -> None:
        if not self._halt.reason:
            self._halt.stop(Unavailable("the database was closed"))
            self._backend.close()


def connect(directory: str | os.PathLike[str], threads: int | None = None) -> Client:
    database = Database(directory, threads)
    return Client.over(EmbeddedTransport(database, os.fspath(directory), database.pause))
