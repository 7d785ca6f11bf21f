"""A GPU for a machine that has none. Its tensors are the CPU's, marked, and as strict as CUDA's and MPS's together.

They refuse to meet a CPU tensor, to become NumPy arrays and to be float64, and memory can be made to run out.
"""

import contextlib
import re
import types
import weakref

import pytest
import torch
from accelerate.state import AcceleratorState
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from transformers.utils import import_utils

DEVICE, CPU = torch.device("cuda", 0), torch.device("cpu")
# These may take the CPU's tensors after a first one on the device.
MIXING = {"__getitem__", "__setitem__", "copy_", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "__set__"}


class StandInDevice(TorchFunctionMode):
    # Of all instances, since a tensor may be cached from one test to the next.
    _storages = weakref.WeakSet()  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.most_rows = None  # of a batch that a linear layer has memory for
        self.n_passes = 0  # through a linear layer on the device

    def has(self, tensor):
        with torch._C.DisableTorchFunction():
            return not tensor.is_sparse and tensor.untyped_storage() in self._storages

    def bytes_in_use(self):
        return sum(storage.nbytes() for storage in list(self._storages))

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = getattr(func, "__name__", ""), dict(kwargs or {})
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in ("to", "cpu", "cuda"):
            return self._moved(name, args, kwargs)
        if name == "pin_memory":
            return args[0]
        tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, torch.Tensor)]
        is_here = any(map(self.has, tensors))
        if name in MIXING:
            if is_here and name in ("__getitem__", "__setitem__") and not self.has(args[0]):
                raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor")
            is_here = self.has(args[0])
        elif is_here and kwargs.get("device") is None and any(one.ndim and not self.has(one) for one in tensors):
            raise RuntimeError(f"Expected all tensors to be on the same device, in {name}")
        if is_here and name in ("numpy", "__array__"):
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        if is_here and name == "linear":
            self.n_passes += 1
            if self.most_rows and len(args[0]) > self.most_rows:
                raise torch.OutOfMemoryError("CUDA out of memory")
        if kwargs.get("device") is not None:
            is_here, kwargs["device"] = (
                _is_device(kwargs["device"]),
                CPU if _is_device(kwargs["device"]) else kwargs["device"],
            )
            result = func(*args, **kwargs)
            return self._marked(result.clone() if name in ("as_tensor", "asarray") else result, is_here)
        return self._marked(func(*args, **kwargs), is_here and name != "__set__")

    def _attribute(self, getter, tensor):
        attribute, value = getattr(getter.__self__, "__name__", ""), getter(tensor)
        if attribute not in ("device", "is_cuda", "is_cpu", "grad") or not self.has(tensor):
            return value
        return (
            self._marked(value, True)
            if attribute == "grad"
            else {"device": DEVICE, "is_cuda": True, "is_cpu": False}[attribute]
        )

    def _moved(self, name, args, kwargs):
        tensor, *rest = args
        target, plain = {"cpu": CPU, "cuda": DEVICE}.get(name, kwargs.pop("device", None)), []
        for one in rest if name == "to" else ():
            if isinstance(one, torch.Tensor):
                target, plain = DEVICE if self.has(one) else CPU, [one.dtype]
            elif isinstance(one, torch.dtype):
                plain = [one]
            elif one is not None and not isinstance(one, bool):
                target = one
        if str(target) == "meta":
            return tensor.to("meta")
        is_here = self.has(tensor) if target is None else _is_device(target)
        kwargs["copy"] = kwargs.get("copy", False) or is_here != self.has(tensor)
        return self._marked(tensor.to(*plain, **kwargs), is_here)

    def _marked(self, result, is_here):
        for tensor in tree_leaves(result) if is_here else ():
            if isinstance(tensor, torch.Tensor):
                if tensor.dtype == torch.float64:
                    raise TypeError("Cannot convert a MPS Tensor to float64 dtype")
                self._storages.add(tensor.untyped_storage())
        return result


def _is_device(device):
    return isinstance(device, int) or str(device).startswith("cuda")


@contextlib.contextmanager
def stand_in_device():
    """Torch, Accelerate and transformers all take it for one CUDA GPU."""
    autocast = torch.autocast.__init__
    answers = {
        "cuda.is_available": True,
        "cuda.device_count": 1,
        "cuda.current_device": 0,
        "cuda.set_device": None,
        "cuda.synchronize": None,
        "cuda.empty_cache": None,
        "cuda.manual_seed_all": None,
        "cuda.is_bf16_supported": True,
        "cuda.is_current_stream_capturing": False,
        "cuda.get_device_capability": (9, 0),
        "cuda.get_device_name": "stand-in",
        "cuda.mem_get_info": (2**30, 2**30),
        "cuda.random.get_rng_state": torch.zeros(1),
        "cuda.random.set_rng_state": None,
        "accelerator.is_available": True,
        "accelerator.current_accelerator": DEVICE,
        "accelerator.current_device_index": 0,
        "accelerator.device_count": 1,
        "accelerator.current_stream": types.SimpleNamespace(is_capturing=lambda: False),
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, answer in answers.items():
            patch.setattr(f"torch.{name}", lambda *_, answer=answer, **__: answer)
        patch.setattr(torch.autocast, "__init__", lambda self, device_type, *a, **k: autocast(self, "cpu", *a, **k))
        patch.setattr(
            "torch.utils.data.dataloader._BaseDataLoaderIter._pin_memory",
            property(lambda _: False, lambda *_: None),
            raising=False,
        )
        patch.setattr("os.cpu_count", lambda: 1)  # loader processes would not see the marks
        AcceleratorState._reset_state(reset_partial_state=True)
        _forget_answers()
        try:
            with StandInDevice() as device:
                yield device
        finally:
            AcceleratorState._reset_state(reset_partial_state=True)
            _forget_answers()


def _forget_answers():
    for function in vars(import_utils).values():
        if re.search("cuda|bf16|tf32", getattr(function, "__name__", "")) and hasattr(function, "cache_clear"):
            function.cache_clear()
