from typing import Any

import numpy as np

from fastgrad._kernels.runtime.context_setting import ContextSetting

USE_KERNELS: ContextSetting

def get_kernel_dtype(*operands: object) -> np.dtype[Any] | None: ...
