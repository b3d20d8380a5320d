"""Third-party data and programs. A check that lacks one is skipped, and the skip names it."""

import gzip
import os
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

PLINK_FILES = (".bed", ".bim", ".fam")


def _existing(path, remedy):
    if not path.exists():
        pytest.skip(f"{path} is absent: {remedy}")
    return path


@pytest.fixture(scope="session")
def third_party():
    """Finds a file or folder under DISTGEN_VALIDATION_DATA."""

    def find(name):
        if not (root := os.environ.get("DISTGEN_VALIDATION_DATA")):
            pytest.skip(f"{name} is needed, and DISTGEN_VALIDATION_DATA is not set")
        return _existing(Path(root).resolve() / name, "see docs/validation.md")

    return find


@pytest.fixture(scope="session")
def peer():
    """Runs another program."""

    def call(program, *arguments, cwd=None):
        if not shutil.which(program):
            pytest.skip(f"{program} is not on PATH")
        command = [program, *map(str, arguments)]
        return subprocess.run(command, cwd=cwd, check=True, capture_output=True, text=True).stdout

    return call


@pytest.fixture(scope="session")
def mice(tmp_path_factory):
    """The prefix of GEMMA's mouse_hs1940."""
    prefix = tmp_path_factory.mktemp("mice") / "mouse_hs1940"
    for suffix in PLINK_FILES:
        source = _existing(Path(f"/usr/share/doc/gemma/example/mouse_hs1940{suffix}.gz"), "install gemma-doc")
        prefix.with_suffix(suffix).write_bytes(gzip.decompress(source.read_bytes()))
    return prefix


@pytest.fixture(scope="session")
def eur_subset(tmp_path_factory):
    """The prefix of BOLT-LMM's EUR_subset: 379 people of the 1000 Genomes Project, chromosomes 17 to 22."""
    source = _existing(Path("/usr/share/doc/bolt-lmm/examples/examples.tar.xz"), "install bolt-lmm-example")
    prefix = tmp_path_factory.mktemp("eur") / "EUR_subset"
    with tarfile.open(source) as archive:
        for member in archive:
            if (name := Path(member.name).name) in [prefix.name + suffix for suffix in PLINK_FILES]:
                (prefix.parent / name).write_bytes(archive.extractfile(member).read())
    return prefix
