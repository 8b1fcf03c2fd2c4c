"""The package's version, where the build and the run manifest can read it without imports."""

VERSION = "0.1.0"
