"""What can befall a store, which is a file or a folder. Each kind takes the store and a random generator."""

import contextlib
import shutil
import signal

import psutil

from tests.support.net import wait_until

_BLOCK = 4096
_SLED_SEGMENT = 512 * 1024


def delete(store, _=None):
    shutil.rmtree(store) if store.is_dir() else store.unlink(missing_ok=True)


def cut_in_half(store, _=None):
    for file in _main_file(store):
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])


def overwrite(store, random):
    for file in _main_file(store):
        file.write_bytes(random.randbytes(file.stat().st_size))


def overwrite_a_block(store, random):
    for file in _main_file(store):
        content = bytearray(file.read_bytes())
        at = random.randrange(len(content.rstrip(b"\0")) + 1) // _BLOCK * _BLOCK
        size = len(content[at : at + _BLOCK])
        content[at : at + size] = random.choice((random.randbytes(size), bytes(size)))
        file.write_bytes(content)


def spoil_an_old_page(store, keys):
    """Zeroes one of these keys and its entry, far enough back in sled's log that a start does not read it."""
    content = (store / "db").read_bytes()

    def age(key):
        segment = content.index(key) // _SLED_SEGMENT * _SLED_SEGMENT
        return int.from_bytes(content[segment + 4 : segment + 12], "little")  # Its place in the log, inverted.

    past_first_page = map(str.encode, sorted(keys)[50:])
    oldest = max((key for key in past_first_page if content.count(key) <= 2), key=age)  # Once as key, once in value.
    (store / "db").write_bytes(content.replace(oldest, bytes(len(oldest))))


def copy(store, to):
    delete(to)
    shutil.copytree(store, to) if store.is_dir() else shutil.copy(store, to)


def freeze(processes):
    """Returns once they have stopped, so that no write of theirs is still under way."""

    def is_still(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(signal.SIGSTOP)
            threads = [psutil.Process(thread.id) for thread in process.threads()]
            return all(thread.status() in (psutil.STATUS_STOPPED, psutil.STATUS_ZOMBIE) for thread in threads)
        return not process.is_running()

    wait_until(lambda: all(map(is_still, processes)), timeout=60, what="processes to stop")


def kill(processes):
    """Returns once they have let go of their files."""

    def has_ended(process):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
            return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1
        return True

    wait_until(lambda: all(map(has_ended, processes)), timeout=60, what="processes to end")


def _main_file(store):
    file = store / "db" if store.is_dir() else store
    return [file] if file.exists() else []
