import pytest
from hypothesis import HealthCheck, settings

import nearkit

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def db(tmp_path):
    with nearkit.open(tmp_path / "data") as database:
        yield database
