"""The lock files that torch leaves in the folder of its JIT extensions."""

from kernelgate.checks.sessions.commands import remove_stale_locks


def test_a_killed_builds_lock_goes_and_a_running_builds_stays(tmp_path):
    stale, held = (tmp_path / name / "lock" for name in ("killed", "running"))
    for lock in (stale, held):
        lock.parent.mkdir()
        lock.touch()
    with held.open():
        remove_stale_locks(tmp_path)
    assert (stale.exists(), held.exists()) == (False, True)
