import subprocess
from contextlib import closing
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.live.conftest import as_root, make_cluster  # noqa: F401
from tests.live.rig import Postgres

FIRST_RELEASE = "bfee6a6"


@pytest.fixture(scope="session")
def first_release(needs, tmp_path_factory):
    """The variables under which `python -m treadle` is that release."""
    folder = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, "src"], cwd=Path(__file__).parents[2], stdout=-1)
    needs(archive.returncode == 0, "git, and the project's history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return {"PYTHONPATH": str(folder / "src")}


@pytest.fixture(scope="session")
def new_database(needs):
    """A function that makes an empty PostgreSQL database with some encoding, and returns its URL."""
    needs(Postgres.PROGRAMS, "PostgreSQL")
    import psycopg

    with TemporaryDirectory(prefix="treadle-") as folder:
        Path(folder).chmod(0o755)
        with closing(Postgres(Path(folder, "postgres"))) as server:
            names = (f"store{number}" for number in count())

            def make(encoding="UTF8"):
                with psycopg.connect(server.url, autocommit=True) as connection:
                    connection.execute(
                        f"CREATE DATABASE {(name := next(names))} TEMPLATE template0 ENCODING {encoding}"
                    )
                return server.url.replace("///postgres", f"///{name}")

            yield make
