"""codelion/pts's names, as thin layers on our own code. docs/codelion-pts.md has what differs."""
