"""The Arm Compute Library: the rule target `acl`, and `armnn`, which asks the library itself."""

from offloadlab.backends.acl.armnn import set_up
from offloadlab.backends.acl.armnn_target import Armnn
from offloadlab.backends.acl.rules import acl

TARGETS = {"acl": acl, "armnn": Armnn}
SETUP = set_up
