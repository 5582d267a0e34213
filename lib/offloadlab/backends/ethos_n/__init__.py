"""Arm Ethos-N78: TVM's and the driver's rules, and a model of the NPU's arithmetic."""

from offloadlab.backends.ethos_n.rules import ethos_n78

TARGETS = {"ethos-n78": ethos_n78}
