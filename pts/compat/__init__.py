"""codelion/pts's names, as thin layers on our own code. See docs/reference/codelion-pts.md."""
