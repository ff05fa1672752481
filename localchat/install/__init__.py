"""Chooses, checks and installs the build of llama.cpp for this machine."""
