"""How figures are written in a table."""

MIB = 1 << 20


def mib(size_bytes: float) -> str:
    return f"{size_bytes / MIB:.1f}"


def times(ratio: float, digits: int = 2) -> str:
    return f"{ratio:.{digits}f}x"


def excess(share: float) -> str:
    """Exactly none is told apart from too little to show."""
    return f"{share:.3%}" if share else "0"


def error(share: float) -> str:
    return f"{share:.3f}" if share >= 0.01 else f"{share:.1e}".replace("e-0", "e-")


def code(text: str) -> str:
    return f"`{text}`" if text else ""
