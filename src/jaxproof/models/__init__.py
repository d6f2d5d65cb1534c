"""One decoder for every family. Nothing here reads or writes a file."""
