"""The functions of the C library that native code calls."""

from .native import Struct, at, extern, i32


class ResourceUsage(Struct):
    most_resident_kib: int = at(32)
    last_field: int = at(136)


@extern("malloc")
def malloc(size: int) -> int: ...


@extern("calloc")
def calloc(count: int, size: int) -> int: ...


@extern("aligned_alloc")
def aligned_alloc(alignment: int, size: int) -> int: ...


@extern("free")
def free(address: int) -> None: ...


@extern("memcpy")
def memcpy(target: int, source: int, size: int) -> None: ...


@extern("memmove")
def memmove(target: int, source: int, size: int) -> None: ...


@extern("memcmp")
def memcmp(first: int, second: int, size: int) -> i32: ...


@extern("qsort")
def qsort(start: int, count: int, size: int, compare: int) -> None: ...


@extern("mmap")
def mmap(start: int, size: int, protection: int, flags: int, file: int, offset: int) -> int: ...


@extern("getrusage")
def getrusage(who: int, result: ResourceUsage) -> i32: ...


@extern("__register_atfork")
def register_atfork(before: int, in_parent: int, in_child: int, library: int) -> i32:
    """What `pthread_atfork` calls. That one is not in the shared library."""
    raise NotImplementedError


@extern("madvise")
def madvise(start: int, size: int, advice: int) -> i32: ...


@extern("clock_gettime")
def clock_gettime(clock: int, result: int) -> i32: ...


@extern("pthread_key_create")
def pthread_key_create(key: int, destructor: int) -> i32: ...


@extern("pthread_getspecific")
def pthread_getspecific(key: int) -> int: ...


@extern("pthread_setspecific")
def pthread_setspecific(key: int, value: int) -> i32: ...


@extern("pthread_mutex_lock")
def pthread_mutex_lock(mutex: int) -> i32: ...


@extern("pthread_mutex_unlock")
def pthread_mutex_unlock(mutex: int) -> i32: ...
