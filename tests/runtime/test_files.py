import errno
import os
import subprocess
import sys
import threading

import pytest

from widelimit.runtime import files
from widelimit.runtime.files import atomic_write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="signals, limits and unnamed files")


@pytest.fixture(params=[True, False], ids=["unnamed", "named"])
def unnamed(request, monkeypatch, tmp_path):
    """Both kinds of file system."""
    if not request.param:
        monkeypatch.setattr(files, "_unnamed_file", lambda folder: None)
    elif not (probe := files._unnamed_file(tmp_path)):
        pytest.skip("this file system has no unnamed files")
    else:
        probe.close()
    return request.param


def run_writer(target, unnamed, body):
    code = f"""
import os, resource, signal
from widelimit.runtime import files
if not {unnamed}:
    files._unnamed_file = lambda folder: None
with files.atomic_write({str(target)!r}) as file:
    {body}
"""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)


def test_a_killed_writer_leaves_the_old_file_and_no_lasting_part(tmp_path, unnamed):
    target = tmp_path / "out[1].csv"
    target.write_text("old")
    killed = run_writer(target, unnamed, "file.write(b'half'); file.flush(); os.kill(os.getpid(), 9)")
    assert (killed.returncode, target.read_text()) == (-9, "old")
    assert len(os.listdir(tmp_path)) == (1 if unnamed else 2)
    with atomic_write(target) as file:
        file.write(b"new")
    assert (os.listdir(tmp_path), target.read_text()) == ([target.name], "new")


def test_a_live_writer_is_not_taken_for_a_dead_one(tmp_path, unnamed):
    target = tmp_path / ("long" * 62)
    with atomic_write(target) as first:
        first.write(b"first")
        with atomic_write(target) as second:
            second.write(b"second")
    assert (os.listdir(tmp_path), target.read_text()) == ([target.name], "first")


def test_running_out_of_room_names_the_file_and_keeps_the_old_one(tmp_path, unnamed):
    target = tmp_path / "out.csv"
    target.write_text("old")
    failed = run_writer(
        target, unnamed, "resource.setrlimit(resource.RLIMIT_FSIZE, (9, 9)); file.write(bytes(99))"
    )
    assert failed.stderr.strip().endswith(f"File too large: '{target}'")
    assert (os.listdir(tmp_path), target.read_text()) == (["out.csv"], "old")


def test_only_errors_of_the_write_get_its_name(tmp_path, unnamed):
    for number, name in ((errno.ENOSPC, str(tmp_path / "out")), (errno.EIO, None)):
        with pytest.raises(OSError) as caught, atomic_write(tmp_path / "out"):
            raise OSError(number, os.strerror(number))
        assert (caught.value.errno, caught.value.filename) == (number, name)
    with pytest.raises(FileNotFoundError) as caught, atomic_write(tmp_path / "absent" / "out"):
        pass
    assert caught.value.filename == str(tmp_path / "absent" / "out")
    assert not os.listdir(tmp_path)


def test_permissions_and_links_survive(tmp_path, unnamed):
    target, link = tmp_path / "private", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    with atomic_write(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), target.read_text(), target.stat().st_mode & 0o777) == (True, "new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    pipe, received = tmp_path / "pipe", []
    os.mkfifo(pipe)
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    with atomic_write(pipe) as file:
        file.write(b"rows")
    reader.join(30)
    assert pipe.is_fifo() and received == [b"rows"]
