"""Lets a local task run the code that was submitted, in a directory that has changed since.

`search` finds the code, `archive` packs it, and `overlay` puts it before the files on disk.
"""
