"""Looped models: their protocol, adapters, training and sweeps."""
