"""Where a result goes, what may be replaced there, and in which order.

A bucket cannot rename. There a result's marker goes first and comes last, and a flag stands meanwhile. Files
under a flag and without their marker are an interrupted upload, which the next run replaces unasked.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from distgen.errors import DistgenError
from distgen.runtime.files import File
from distgen.runtime.staging import PARTIAL

Location = str | os.PathLike[str]


@dataclass
class Folder:
    """A folder that is to hold one result.

    Attributes:
        given: As the user named it.
        owns: Glob patterns for all that such a result can hold. Nothing else is ever removed, and a folder that
            holds anything else is not overwritten, so that a mistyped path costs no file.
        markers: The files that are written last, in order. The last of them makes the folder a result.
    """

    given: Location
    owns: Sequence[str]
    markers: Sequence[str]
    overwrite: bool

    def __post_init__(self) -> None:
        place = File.at(self.given)
        self.place = File(str(Path(place).resolve())) if place.is_local else place
        self.flag = self.place + f"/{PARTIAL}/{self.markers[-1]}.pending"

    def check(self) -> None:
        if self.place.location.count("/") > 2 * self.place.in_bucket and self.place.exists():
            raise DistgenError(
                f"{self.given} is a file, and a folder is to be written. Choose another --out."
            )
        if earlier := self.replaceable():
            foreign = sorted(name for name in self.place.names() if name not in earlier and name[0] != ".")
            if foreign and not self._is_interrupted(earlier):
                raise DistgenError(
                    f"{self.given} holds {foreign[0]}, which is not part of such a result, so the folder is "
                    "never overwritten. Move that away, or choose another --out."
                )

    def replaceable(self) -> list[str]:
        """What an earlier result holds here. Unless that may be replaced, it is refused."""
        earlier = [name for name in self.place.names() if any(fnmatchcase(name, own) for own in self.owns)]
        if earlier and not self.overwrite and not self._is_interrupted(earlier):
            raise already_exists(self.given)
        return earlier

    def move_in(self, fresh: Path, old: Path) -> None:
        """Make the local folder `fresh` the result."""
        target = Path(self.place)
        if not target.exists():
            fresh.rename(target)
            return
        # Another job may have finished first. Whatever else has appeared, such as a log, stays.
        old.mkdir(exist_ok=True)
        for name in sorted(self.replaceable(), key=self._rank, reverse=True):
            (target / name).rename(old / name)
        for name in sorted((entry.name for entry in fresh.iterdir()), key=self._rank):
            (fresh / name).rename(target / name)

    def upload(self, fresh: Path) -> None:
        names = [file.relative_to(fresh).as_posix() for file in fresh.rglob("*") if file.is_file()]
        self.vacate()
        for name in sorted(names, key=self._rank):
            (self.place + f"/{name}").copy_from(fresh / name)
        self.flag.unlink()

    def vacate(self) -> None:
        """Raise the flag, and remove an earlier result or what there is of one."""
        earlier = self.replaceable()
        self.flag.write(b"")
        if earlier:
            for marker in reversed(self.markers):
                (self.place + f"/{marker}").unlink()
        for name in earlier:
            (self.place + f"/{name}").remove()

    def _is_interrupted(self, earlier: list[str]) -> bool:
        return not self.place.is_local and self.markers[-1] not in earlier and self.flag.exists()

    def _rank(self, name: str) -> int:
        return self.markers.index(name) if name in self.markers else -1


@dataclass
class RemoteFiles:
    """Files at a URL that share a prefix. The first of them is the marker."""

    targets: Sequence[File]
    overwrite: bool

    def __post_init__(self) -> None:
        self.flag = self.targets[0] + PARTIAL

    def replaceable(self) -> list[File]:
        found = list(self.flag.each(File.exists, self.targets))
        earlier = [target for target, exists in zip(self.targets, found, strict=True) if exists]
        if earlier and not self.overwrite and (found[0] or not self.flag.exists()):
            raise already_exists(earlier[0])
        return earlier

    def publish(self, finishers: Sequence[Callable[[], None]]) -> None:
        """Call what makes each target appear."""
        earlier = self.replaceable()
        if len(self.targets) == 1:
            finishers[0]()
            return
        self.flag.write(b"")
        for target in earlier:
            target.unlink()
        for finish in reversed(finishers):
            finish()
        self.flag.unlink()


def require_writable(flag: File, out: File) -> None:
    """Find out now, and not after hours of work."""
    if out.on_web:
        raise DistgenError(f"Cannot write to the web address {out}. Choose another --out.")
    with (probe := flag + ".probe").reported_as(out):
        probe.write(b"")
        probe.unlink()


def already_exists(target: object) -> DistgenError:
    return DistgenError(f"{target} already exists. Pass --overwrite to replace it, or choose another --out.")
