"""Counts the bytes of the large arrays that numpy allocates, through its memory handler (NEP 49)."""

import contextlib
import ctypes
import sys
from collections.abc import Callable, Iterator
from ctypes import PYFUNCTYPE, c_char_p, c_size_t, c_void_p, py_object
from typing import Any

_LARGE_BYTES = 128 << 10  # from here on, an untuned glibc may take new pages from the system
_SET_HANDLER, _GET_HANDLER = 304, 305  # places in numpy's table of C functions
_NAME = b"mem_handler"

_Malloc = PYFUNCTYPE(c_void_p, c_void_p, c_size_t)
_Calloc = PYFUNCTYPE(c_void_p, c_void_p, c_size_t, c_size_t)
_contents = PYFUNCTYPE(c_void_p, py_object, c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_capsule = PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))
_KEPT: list[object] = []  # an array uses its handler until it is freed


class _Handler(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char * 127),
        ("version", ctypes.c_uint8),
        *((name, c_void_p) for name in ("ctx", "malloc", "calloc", "realloc", "free")),
    )


def can_count() -> bool:
    return hasattr(_core(), "get_handler_name")  # numpy is loaded, and is 1.22 or later


def _core() -> Any:
    return sys.modules.get("numpy._core._multiarray_umath") or sys.modules.get("numpy.core._multiarray_umath")


@contextlib.contextmanager
def counting(note_large: Callable[[int], object]) -> Iterator[None]:
    """Passes on the size of each large array that this thread makes in the block."""
    table = ctypes.cast(_contents(_core()._ARRAY_API, None), ctypes.POINTER(c_void_p))
    set_handler = PYFUNCTYPE(py_object, py_object)(table[_SET_HANDLER])
    usual_capsule = PYFUNCTYPE(py_object)(table[_GET_HANDLER])()
    usual = _Handler.from_address(_contents(usual_capsule, _NAME))
    usual_malloc, usual_calloc = _Malloc(usual.malloc), _Calloc(usual.calloc)

    def note(size: int) -> None:
        if size >= _LARGE_BYTES:
            note_large(size)

    def malloc(context: int | None, size: int) -> Any:
        note(size)
        return usual_malloc(context, size)

    def calloc(context: int | None, count: int, size: int) -> Any:
        note(count * size)
        return usual_calloc(context, count, size)

    handler, callbacks = _Handler.from_buffer_copy(usual), (_Malloc(malloc), _Calloc(calloc))
    handler.malloc, handler.calloc = (ctypes.cast(callback, c_void_p) for callback in callbacks)
    _KEPT.append((handler, callbacks, usual_capsule))
    set_handler(_capsule(ctypes.addressof(handler), _NAME, None))
    try:
        yield
    finally:
        set_handler(usual_capsule)
        handler.malloc, handler.calloc = usual.malloc, usual.calloc  # a task may have copied the context
