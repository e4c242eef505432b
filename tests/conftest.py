import contextlib
import gc
import os
import shutil
import sys

import hypothesis
import pytest

from greenroom.core.errors import GreenroomError
from greenroom.core.settings import Settings
from greenroom.stores.open_source import open_source
from greenroom.stores.source import CHECKPOINT_FILE
from tests.support.endpoint import Provider
from tests.support.in_process_mesh import InProcessHome
from tests.support.mesh import UNQUANTIZED, Home, unavailable
from tests.support.models import save_model
from tests.support.postgres import Postgres
from tests.support.proxy import Proxy
from tests.support.s3 import new_bucket, running_minio

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")
for name in [name for name in os.environ if name.startswith(("GREENROOM_", "OTEL_", "AWS_"))]:
    del os.environ[name]
os.environ["GRPC_ENABLE_FORK_SUPPORT"] = "0"
os.environ["OMP_WAIT_POLICY"] = "passive"  # tests run in parallel, and spinning threads would starve the others
# Many containers set this. Every mesh and worker would then compile Greenroom's source again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(50_000)  # as the command sets it: imports make many objects and little garbage

DEMO_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def pytest_configure(config):
    """Gives each file to one xdist worker, so that its module-scoped fixtures are built once."""
    if config.getoption("dist", "no") != "no":
        config.option.dist = "loadfile"


@pytest.fixture
def settings(tmp_path):
    return Settings(home=tmp_path / "home", devices="cpu", backoff_seconds=0.01)


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """A tiny random Llama that all tests share. A test that changes the files takes `model`, which is a copy."""
    return save_model(tmp_path_factory.mktemp("models") / "tiny", shard_size="60KB")


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "tiny")


@pytest.fixture(scope="session")
def demo_model(tmp_path_factory):
    from huggingface_hub import hf_hub_download

    try:
        source = open_source(DEMO_MODEL, "", Settings(home=tmp_path_factory.mktemp("home")))
    except GreenroomError as error:
        unavailable(f"the demo model cannot be downloaded: {error}")
    for name in filter(CHECKPOINT_FILE.fullmatch, source.files):
        hf_hub_download(DEMO_MODEL, name)
    return DEMO_MODEL


@contextlib.contextmanager
def _home_factory(folder):
    homes = []

    def make(in_process=False, **settings):
        homes.append((InProcessHome if in_process else Home)(folder / f"home{len(homes)}", **settings))
        return homes[-1]

    yield make
    for home in homes:
        home.stop()


@pytest.fixture
def new_home(tmp_path):
    """Makes homes with the given settings, and stops their meshes after the test."""
    with _home_factory(tmp_path) as make:
        yield make


@pytest.fixture(scope="module")
def module_home(tmp_path_factory):
    """Like `new_home`, for a home that the tests of one file share."""
    with _home_factory(tmp_path_factory.mktemp("homes")) as make:
        yield make


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """One home for all tests that leave its mesh running. Its path has characters that URLs and configs must escape."""
    shared = Home(tmp_path_factory.mktemp("shared") / "my home 100% é?")
    yield shared
    shared.stop()


@pytest.fixture(scope="session")
def client(home):
    with home.client() as connected:
        yield connected


@pytest.fixture(scope="session")
def deployed(client, tiny):
    """A submission of `tiny` in the shared home, which tests must leave deployed.

    Any other submission of the same files with the profile `none` reuses its predictor, and so starts no process.
    """
    record = client.submit(tiny, UNQUANTIZED)
    assert record.status == record.STATUS_DEPLOYED, record.error
    return record


@pytest.fixture(scope="module")
def provider():
    with Provider() as server:
        yield server


@pytest.fixture(scope="session")
def minio_url(tmp_path_factory):
    with running_minio(tmp_path_factory.mktemp("minio")) as url:
        yield url


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def database_settings(request, settings):
    """Settings for each kind of database."""
    if request.param == "sqlite":
        return settings
    return settings.model_copy(update={"database": request.getfixturevalue("postgres").new_database()})


@pytest.fixture
def proxy(minio_url):
    with Proxy(minio_url) as server:
        yield server
        server.shutdown()


@pytest.fixture
def s3(minio_url, proxy):
    """The settings of a store in a new bucket, reached through the proxy."""
    return new_bucket(minio_url) | {"s3_endpoint": proxy.url}
