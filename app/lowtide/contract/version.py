"""The engine's version. It is part of every cache key."""

VERSION = "0.2.0"
