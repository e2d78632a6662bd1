"""Native code that keeps plans, at two levels.

The *shared table* has a `Template` for each plan that Python has made, under a lock. An exact one is found by
a call's signature. A symbolic one is found by the general signature, and fits if its guards hold.

Each thread's *cache* has an `Instance` for each signature that it met lately: a private copy of the frame,
with the sizes filled in. So a repeated call takes no lock, and Python may drop a template at any time.
"""

from __future__ import annotations

from ...plan.native.frame import Frame
from ...plan.native.runner import settings_hold
from ...plan.native.sizes import Instruction, evaluate
from ...runtime import libc
from ...runtime.native import WORD, Pointer, Struct, Trailing, address_of, at, i32, on_stack, sizeof, static
from .signature import MOST_WORDS

# The shared table has 16,384 chains, and each thread's cache 4,096 places.
_BUCKET_BITS, _CACHE_BITS = 14, 12
_WAYS = 4  # The neighbouring places in a cache that an instance may have.
_MOST_CACHED_BYTES = 16 << 20  # For each thread.
# 2^64 over the golden ratio. A product with it spreads any difference into the high bits: Knuth's
# multiplicative hashing.
_GOLDEN_RATIO = 0x9E3779B97F4A7C15


class Key(Struct):
    words: Pointer[int]
    length: int
    hash: int


class Relocation(Struct):
    """A word of the frame that depends on the sizes."""

    word: int
    register: int


class Template(Struct):
    following: Template  # In its bucket.
    hash: int
    key_length: int
    frame_length: int
    program_length: int
    relocation_count: int
    words: Trailing[int]  # The key, the frame, the program and the relocations.


class Instance(Struct):
    hash: int
    key_length: int
    bytes: int
    is_running: int  # An op can be reached again from inside itself, as through a tensor's finaliser.
    is_cached: int
    words: Trailing[int]  # The key, then the frame.


class Thread(Struct):
    signature: Pointer[int]  # Room for a call's signature, and after it for the general one.
    is_shielded: int  # See `kernel.Entry.shields`.
    cached_bytes: int
    evictions: int
    cache: Trailing[int]  # The addresses of instances.


class Shared(Struct):
    thread_key: i32
    buckets: Pointer[int]  # The addresses of templates.
    mutex: int = at(64)  # The first word of a `pthread_mutex_t`, of which zeros are a valid start.
    end_of_mutex: int = at(120)


def initialise_tables() -> bool:
    shared = static(Shared)
    shared.buckets = Pointer[int](libc.calloc(1 << _BUCKET_BITS, WORD))
    has_key = not libc.pthread_key_create(address_of(shared.thread_key), address_of(_free_thread))
    return has_key and shared.buckets.address != 0


def lock() -> None:
    """Nothing that holds it waits for the GIL, so Python may take it with the GIL held."""
    libc.pthread_mutex_lock(address_of(static(Shared).mutex))


def unlock() -> None:
    libc.pthread_mutex_unlock(address_of(static(Shared).mutex))


def hash_of(words: Pointer[int], length: int) -> int:
    total = length
    for k in range(length):
        total = (total + words[k] + (total >> 32)) * _GOLDEN_RATIO
    return total


def _high_bits(hash_: int, count: int) -> int:
    return hash_ >> (64 - count) & (1 << count) - 1


def _is_key(key: Key, hash_: int, words: Pointer[int], length: int) -> bool:
    if hash_ != key.hash or length != key.length:
        return False
    return libc.memcmp(words.address, key.words.address, length * WORD) == 0


# The shared table.


def add_template(template: Template, signature: Pointer[int]) -> Instance:
    """Returns its instance for the call that it was made for, since another thread may drop it at once."""
    key = on_stack(Key, 1)[0]
    key.words, key.length, key.hash = signature, template.key_length, hash_of(signature, template.key_length)
    instance = _from_template(template, key)
    template.hash = hash_of(template.words, template.key_length)
    buckets, bucket = static(Shared).buckets, _high_bits(template.hash, _BUCKET_BITS)
    lock()
    template.following, buckets[bucket] = Template(buckets[bucket]), template.address
    unlock()
    return instance


def remove_template(template: Template) -> None:
    """And frees it."""
    link = Pointer[int](address_of(static(Shared).buckets[_high_bits(template.hash, _BUCKET_BITS)]))
    lock()
    while link[0] != template.address:
        link = Pointer[int](address_of(Template(link[0]).following))
    link[0] = template.following.address
    unlock()
    libc.free(template.address)


def instantiate(exact: Key, general: Key) -> Instance:
    """From the first template that fits; null if none does."""
    lock()
    instance = _from_bucket(exact, exact)
    if not instance:
        instance = _from_bucket(general, exact)
    unlock()
    return instance


def _from_bucket(key: Key, exact: Key) -> Instance:
    template = Template(static(Shared).buckets[_high_bits(key.hash, _BUCKET_BITS)])
    while template:
        if _is_key(key, template.hash, template.words, template.key_length):
            instance = _from_template(template, exact)
            if instance:
                return instance
        template = template.following
    return Instance(0)


def _from_template(template: Template, key: Key) -> Instance:
    frame = address_of(template.words[template.key_length])
    program = Pointer[Instruction](frame + template.frame_length * WORD)
    registers = on_stack(int, template.program_length)
    if not evaluate(program, template.program_length, key.words, registers) or not settings_hold(
        Frame(frame)
    ):
        return Instance(0)
    size = sizeof(Instance) + (key.length + template.frame_length) * WORD
    instance = Instance(libc.malloc(size))
    if instance:
        instance.hash, instance.key_length, instance.bytes = key.hash, key.length, size
        instance.is_running, instance.is_cached = False, False
        libc.memcpy(instance.words.address, key.words.address, key.length * WORD)
        libc.memcpy(frame_of(instance).address, frame, template.frame_length * WORD)
        relocations = Pointer[Relocation](program[template.program_length].address)
        for k in range(template.relocation_count):
            instance.words[key.length + relocations[k].word] = registers[relocations[k].register]
    return instance


def frame_of(instance: Instance) -> Frame:
    return Frame(address_of(instance.words[instance.key_length]))


# A thread's cache.


def this_thread() -> Thread:
    """Null without memory. The system backs only the pages that are touched."""
    key = static(Shared).thread_key
    thread = Thread(libc.pthread_getspecific(key))
    if not thread:
        places = (1 << _CACHE_BITS) + _WAYS
        thread = Thread(libc.calloc(1, sizeof(Thread) + (places + 2 * MOST_WORDS) * WORD))
        if thread:
            thread.signature = Pointer[int](address_of(thread.cache[places]))
            libc.pthread_setspecific(key, thread.address)
    return thread


def _free_thread(thread: Thread) -> None:
    _empty_cache(thread)
    libc.free(thread.address)


def find_cached(thread: Thread, key: Key) -> Instance:
    first = _high_bits(key.hash, _CACHE_BITS)
    for place in range(first, first + _WAYS):
        instance = Instance(thread.cache[place])
        is_equal = instance.address and _is_key(key, instance.hash, instance.words, instance.key_length)
        if is_equal and not instance.is_running and settings_hold(frame_of(instance)):
            return instance
    return Instance(0)


def add_to_cache(thread: Thread, instance: Instance) -> None:
    """The cache is set-associative: the instance takes a free way, or else evicts one, round robin."""
    if thread.cached_bytes > _MOST_CACHED_BYTES:
        _empty_cache(thread)
    first = _high_bits(instance.hash, _CACHE_BITS)
    thread.evictions += 1
    chosen = first + thread.evictions % _WAYS
    for place in range(first, first + _WAYS):
        if not thread.cache[place]:
            chosen = place
            break
    _evict(thread, chosen)
    thread.cache[chosen], instance.is_cached = instance.address, True
    thread.cached_bytes += instance.bytes


def finish_with(instance: Instance) -> None:
    """At the end of a run, during which it may have been evicted."""
    instance.is_running = False
    if not instance.is_cached:
        libc.free(instance.address)


def _evict(thread: Thread, place: int) -> None:
    instance, thread.cache[place] = Instance(thread.cache[place]), 0
    if instance:
        thread.cached_bytes -= instance.bytes
        instance.is_cached = False
        if not instance.is_running:
            libc.free(instance.address)


def _empty_cache(thread: Thread) -> None:
    for place in range((1 << _CACHE_BITS) + _WAYS):
        _evict(thread, place)
