"""Writes and reads a reproducer: the arguments of one call, and what it takes to repeat the call.

A tensor keeps its strides and the storage around it, since a fault may depend on either. A page
that repeats one word is stored as that word, so a kv cache takes little more than its used part.
"""

from pathlib import Path
from typing import Any, NamedTuple

import torch

from kernelgate.probes.accuracy.tensors import Arguments, mapped, tensors

MAX_BYTES = 2**26
_PAGE = 4096


class _View(NamedTuple):
    storage: int
    dtype: Any
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def _bytes_of(storage: Any) -> Any:
    return torch.empty(0, dtype=torch.uint8, device=storage.device).set_(storage)


def _packed(storage: Any) -> dict[str, Any] | None:
    """Returns a storage with its repetitive pages shortened, or None if it stays too large."""
    data = _bytes_of(storage)
    end = len(data) // _PAGE * _PAGE
    pages = data[:end].view(torch.int64).view(end // _PAGE, _PAGE // 8)
    varied = pages.amin(1) != pages.amax(1)
    if int(varied.sum()) * _PAGE > MAX_BYTES:
        return None
    parts = {"words": pages[:, 0], "varied": varied, "pages": pages[varied], "rest": data[end:]}
    return {name: part.to("cpu", copy=True) for name, part in parts.items()}


def _unpacked(parts: dict[str, Any], device: str) -> Any:
    pages = parts["words"][:, None].repeat(1, _PAGE // 8)
    pages[parts["varied"]] = parts["pages"]
    data = torch.cat([pages.flatten().view(torch.uint8), parts["rest"]])
    return data.to(device).untyped_storage()


def pack(inputs: Arguments) -> dict[str, Any] | None:
    """Returns a copy of a call's inputs that `torch.save` can write, or None if it is too large."""
    storages: dict[int, dict[str, Any] | None] = {}
    views, copies = [], []
    for tensor in tensors(inputs):
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in storages:
            storages[storage.data_ptr()] = _packed(storage)
        if storages[storage.data_ptr()] is None:
            # The tensor may be a small part of its storage.
            if tensor.nbytes > MAX_BYTES:
                return None
            copies.append(tensor := tensor.clone())
            storages[tensor.data_ptr()] = _packed(storage := tensor.untyped_storage())
        layout = tensor.storage_offset(), tuple(tensor.shape), tensor.stride()
        views.append(_View(storage.data_ptr(), tensor.dtype, *layout))
    kept = {key: parts for key, parts in storages.items() if parts}
    if sum(parts["pages"].nbytes for parts in kept.values()) > MAX_BYTES:
        return None
    # In the saved arguments, a tensor holds only its index among the views.
    indices = {id(tensor): index for index, tensor in enumerate(tensors(inputs))}
    arguments = mapped(lambda tensor: torch.tensor(indices[id(tensor)]), inputs)
    return {"storages": kept, "views": list(map(tuple, views)), "arguments": arguments}


def unpack(packed: dict[str, Any], device: str) -> Arguments:
    storages = {key: _unpacked(parts, device) for key, parts in packed["storages"].items()}

    def tensor(index: Any) -> Any:
        view = _View(*packed["views"][int(index)])
        empty = torch.empty(0, dtype=view.dtype, device=device)
        return empty.set_(storages[view.storage], view.offset, view.shape, view.strides)

    args, kwargs = mapped(tensor, packed["arguments"])
    return args, kwargs


def save(examples: dict[str, dict[str, Any]], setup: dict[str, Any], stem: Path) -> dict[str, Path]:
    """Writes each op's example together with `setup`, and returns its file by the op's name."""
    files = {op: stem.with_suffix(f".{number}.pt") for number, op in enumerate(examples)}
    for op, example in examples.items():
        torch.save(example | setup, files[op])
    return files
