"""Runtimes that can crash or hang, each in a long-lived child process on this machine or on a device."""
