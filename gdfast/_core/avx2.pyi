from gdfast._core.baseline import *  # noqa: F403
