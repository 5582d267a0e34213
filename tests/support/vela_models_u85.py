from offloadlab.tools.conformance.models.rare_layers import *  # noqa: F403
