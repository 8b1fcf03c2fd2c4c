"""Searching traces for the tokens and sentences that move P(success)."""
