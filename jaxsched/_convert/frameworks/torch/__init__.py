"""PyTorch's schedulers, as configured for a training script, for Lightning or for mmengine."""

from jaxsched._convert.frameworks.torch.configs import CLASSES, from_torch, torch_schedule
from jaxsched._convert.frameworks.torch.schedulers import one_cycle

__all__ = ["CLASSES", "from_torch", "one_cycle", "torch_schedule"]
