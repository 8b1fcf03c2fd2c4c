"""Steering vectors: their files, how they are built, and the trial of one."""
