from offloadlab.backends.acl import armnn
from offloadlab.base.errors import SetupError
from tests.support.needs import need


def need_acl():
    """The real Arm Compute Library's description."""
    try:
        return armnn.library()
    except SetupError as error:
        need(False, str(error))
