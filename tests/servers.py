"""Real servers on loopback."""

import os
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from helpers import from_conda_forge
from processes import free_port, until


class S3:
    """MinIO. It can be killed and started again, and keeps its port and what it holds."""

    def __init__(self, folder, buckets):
        self._program = from_conda_forge("minio-server") / "minio"
        self._folder, self._port = Path(folder), free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        for bucket in buckets:
            (self._folder / "data" / bucket).mkdir(parents=True)
        self._process = None

    def start(self):
        if self._process is not None:
            return
        variables = {
            "HOME": str(self._folder),
            "MINIO_ROOT_USER": os.environ["AWS_ACCESS_KEY_ID"],
            "MINIO_ROOT_PASSWORD": os.environ["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",  # Or it asks its makers for a newer version.
            "MINIO_BROWSER": "off",
        }
        words = ["server", "--quiet", "--address", f"127.0.0.1:{self._port}", "data"]
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [self._program, *words], cwd=self._folder, env=variables, stdout=log, stderr=log
            )
        until(self._is_ready)

    def kill(self):
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None

    def _is_ready(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        try:
            with closing(HTTPConnection("127.0.0.1", self._port)) as connection:
                connection.request("GET", "/minio/health/cluster")
                return connection.getresponse().status == 200
        except ConnectionError:
            return False
