"""Finds the answer that a reply ends on. Where a careful reader could not, there is none."""
