from offloadlab.tools.conformance.models import *  # noqa: F403
