import pytest

from support.postgres import postgres_server, postgres_url  # noqa: F401


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def url(request, tmp_path):
    if request.param == "postgres":
        return request.getfixturevalue("postgres_url")
    return "sqlite://" if request.param == "memory" else f"sqlite:///{tmp_path}/é x/store.db"


@pytest.fixture
def server(request):
    return request.getfixturevalue("postgres_server")
