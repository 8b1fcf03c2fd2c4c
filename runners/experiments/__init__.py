"""Edits of a stored trace, and its findings measured again under other conditions."""
