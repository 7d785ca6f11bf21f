"""The flags that say where a given model runs. They have the names that `train` gives them."""

from dataclasses import dataclass

from hf_margctrl.errors import InputError
from hf_margctrl.hardware import Hardware
from hf_margctrl.settings.flags import flag


@dataclass(kw_only=True)
class HardwareSettings:
    """Hardware"""

    use_cpu: bool = flag(False, "leave the GPU alone")
    per_device_eval_batch_size: int | None = flag(None, "the most rows at once (default: as many as fit, up to 128)")
    fast_path: bool = flag(True, "false keeps a processor from using bf16, so that every probability is float32's")

    @property
    def hardware(self) -> Hardware:
        if (size := self.per_device_eval_batch_size) is not None and size < 1:
            raise InputError(f"--per_device_eval_batch_size must be at least 1, not {size}.")
        return Hardware(self.use_cpu, size, may_round=self.fast_path)
