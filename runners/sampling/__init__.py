"""Drawing rollouts from a model."""
