import os
import tempfile
from pathlib import Path
from unittest.mock import patch

import pytest

from distgen.caches import redirect_unwritable_caches

NAMES = ["XDG_CACHE_HOME", "MPLCONFIGDIR", "TRITON_CACHE_DIR"]


@pytest.fixture
def redirected(tmp_path, monkeypatch):
    """The variables that are set, given these. Nobody, not even root, can write under the file `closed`."""
    (tmp_path / "closed").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))

    def redirected(**given):
        with patch.dict(os.environ, {name: str(tmp_path / path) for name, path in given.items()}, clear=True):
            redirect_unwritable_caches()
            return {name: Path(os.environ[name]) for name in NAMES if name in os.environ}

    return redirected


def test_only_what_cannot_be_written_moves(redirected, tmp_path):
    assert redirected(HOME="not/made/yet") == {}
    found = redirected(HOME="closed/home", XDG_CACHE_HOME="mine")
    private = tmp_path / f"distgen-cache-{os.getuid()}"
    assert [found[name].parent for name in NAMES] == [tmp_path, private, private]
    assert private.stat().st_mode & 0o777 == 0o700


@pytest.mark.parametrize("planted", ["link", "open folder"])
def test_a_folder_that_others_could_fill_is_not_used(redirected, tmp_path, planted):
    usual = tmp_path / f"distgen-cache-{os.getuid()}"
    if planted == "link":
        usual.symlink_to(tmp_path)
    else:
        usual.mkdir()
        usual.chmod(0o777)
    (used,) = {path.parent for path in redirected(HOME="closed/home").values()}
    assert used != usual
    assert used.lstat().st_mode & 0o777 == 0o700
