"""Locks that the operating system frees when their holder dies. On NFS and Lustre the server keeps them."""

import fcntl
from pathlib import Path

from filelock import FileLock

from protosweep.errors import InputError
from protosweep.system.files import look_again

MOUNT_ADVICE = "mount NFS without nolock or local_lock, and Lustre with flock, or put the home elsewhere"


def lock_at(path: Path) -> FileLock:
    # filelock's fallback is a marker file, which would outlive a killed holder.
    return FileLock(path, thread_local=False, fallback_to_soft=False)


def is_held(lock: FileLock) -> bool:
    """It asks for a shared lock, so that it needs no write access and two who ask do not see each other."""
    look_again(Path(lock.lock_file).parent)
    try:
        with open(lock.lock_file, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        return False
    except OSError as error:
        raise no_locks(Path(lock.lock_file).parent, error) from None
    return False


def no_locks(folder: Path, error: OSError) -> InputError:
    return InputError(f"files in {folder} cannot be locked ({error.strerror}): {MOUNT_ADVICE}")
