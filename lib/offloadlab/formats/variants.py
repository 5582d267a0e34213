"""How an operator's `read` function declines a variant that our operators cannot express."""


class UnsupportedVariantError(Exception):
    """The file's operator is valid, but our operators cannot express it. It loads as an opaque node."""


def opaque_unless(condition: object) -> None:
    """Leaves the operator that is being read opaque, unless the condition holds."""
    if not condition:
        raise UnsupportedVariantError
