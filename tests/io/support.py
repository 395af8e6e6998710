"""Helpers that several modules of I/O tests share."""


def snapshot_directory(directory):
    """Return the content of each file by name."""
    return {file.name: file.read_bytes() for file in directory.iterdir()}
