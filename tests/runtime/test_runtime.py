import threading

import pytest

from distgen import DistgenError, Runtime
from distgen.runtime import current_runtime
from distgen.runtime.outputs import staged_files, staged_folder


def test_map_keeps_order_and_tasks_see_the_runtime():
    with Runtime(threads=3, memory="1GB") as runtime:
        assert runtime.map(lambda item: (item, current_runtime().memory), range(20)) == [
            (i, 10**9) for i in range(20)
        ]
    assert current_runtime() is not runtime


def test_a_nested_map_cannot_deadlock_one_thread():
    runtime = Runtime(threads=1)
    assert runtime.map(lambda i: sum(runtime.map(lambda k: i * k, range(3))), range(3)) == [0, 3, 6]


def test_a_failed_map_leaves_no_task_running():
    started, release, finished = threading.Event(), threading.Event(), []

    def task(item):
        if item:
            started.set()
            release.wait(0.2)
            finished.append(item)
        else:
            started.wait()
            raise DistgenError("no")

    with pytest.raises(DistgenError):
        Runtime(threads=2).map(task, [0, 1])
    assert finished == [1]


@pytest.mark.parametrize(
    ("options", "message"), [({"threads": 0}, "--threads"), ({"memory": "lots"}, "such as 8GB")]
)
def test_bad_resources_are_refused(options, message):
    with pytest.raises(DistgenError, match=message):
        Runtime(**options)


def test_progress_is_drawn_only_on_request(capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    for progress in (False, True):
        with Runtime(progress=progress).stage("counting", 2) as advance:
            advance(2)
        assert ("counting" in capsys.readouterr().err) == progress


def write_folder(path, text, *, overwrite=False, fail=False):
    with staged_folder(path, owns=["result.txt"], overwrite=overwrite) as folder:
        (folder / "result.txt").write_text(text)
        if fail:
            raise KeyboardInterrupt


def test_a_folder_is_replaced_only_whole_and_on_request(tmp_path):
    write_folder(tmp_path / "out", "first")
    with pytest.raises(DistgenError, match="--overwrite"):
        write_folder(tmp_path / "out", "second")
    with pytest.raises(KeyboardInterrupt):
        write_folder(tmp_path / "out", "second", overwrite=True, fail=True)
    assert [path.read_text() for path in tmp_path.rglob("*.txt")] == ["first"]
    write_folder(tmp_path / "out", "third", overwrite=True)
    assert [path.read_text() for path in tmp_path.rglob("*.txt")] == ["third"]


def test_a_folder_with_other_files_is_never_overwritten(tmp_path):
    (tmp_path / "thesis.tex").write_text("years of work")
    (tmp_path / "result.txt").write_text("the user's own")
    with pytest.raises(DistgenError, match=r"holds thesis\.tex"):
        write_folder(tmp_path, "result", overwrite=True)


def test_a_file_that_appears_during_the_job_is_not_lost(tmp_path):
    (tmp_path / "out").mkdir()
    with staged_folder(tmp_path / "out", owns=["result.txt"], overwrite=False) as folder:
        (folder / "result.txt").write_text("result")
        (tmp_path / "out" / "job.log").write_text("log")
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"result.txt", "job.log"}


def test_files_appear_together_or_not_at_all(tmp_path):
    with (
        pytest.raises(KeyboardInterrupt),
        staged_files(tmp_path / "k", [".a", ".b"], overwrite=False) as prefix,
    ):
        (tmp_path / f"{prefix}.a").write_text("a")
        raise KeyboardInterrupt
    assert not any(tmp_path.iterdir())
