SUPPORTED: tuple[str, ...]
ACTIVE: str
ELEMENTWISE_SPECS: dict[str, tuple[int, float]]
