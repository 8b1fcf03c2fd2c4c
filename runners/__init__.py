"""Models to events. This is the only code that imports torch, and this file does not."""
