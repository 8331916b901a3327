import pytest
from hypothesis import HealthCheck, settings

import nearkit
from nearkit.engine.query.race import Race
from nearkit.kernels.workers import available_cores

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since many tests wait for a server."""
    return available_cores() + 1


@pytest.fixture
def untimed(monkeypatch):
    """On few items the scan may win on time, depending on the CPU, and would hide what the index misses."""
    monkeypatch.setattr(Race, "record", lambda *_: None)


@pytest.fixture
def db(tmp_path):
    with nearkit.open(tmp_path / "data") as database:
        yield database
