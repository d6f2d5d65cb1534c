from pathlib import Path

import pytest

from jaxproof.config.paths import expand
from jaxproof.errors import InputError


def test_patterns_keep_their_order_and_a_glob_is_sorted():
    for name in ("b.txt", "a.txt", "z[1].jsonl"):
        Path(name).touch()
    assert [path.name for path in expand(["z[1].jsonl", "*.txt"])] == [
        "z[1].jsonl",
        "a.txt",
        "b.txt",
    ]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [(".", "is a folder"), ("s3://bucket/a.txt", "is a URL"), ("*.none", "No file matches")],
)
def test_what_is_not_a_file_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        expand([pattern])
