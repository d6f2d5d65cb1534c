from pathlib import Path

import pytest

from jaxproof.config.paths import expand, will_resume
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
    [(".", "is a folder"), ("ftp://localhost/a.txt", "is a URL"), ("*.none", "No file matches")],
)
def test_what_is_not_a_file_is_refused(pattern, message):
    with pytest.raises(InputError, match=message):
        expand([pattern])


def test_only_a_committed_checkpoint_means_a_resume(tmp_path):
    (tmp_path / "checkpoints" / "step-9-best").mkdir(parents=True)
    assert not will_resume(str(tmp_path))
    (tmp_path / "checkpoints" / "step-9").mkdir()
    assert will_resume(str(tmp_path))
