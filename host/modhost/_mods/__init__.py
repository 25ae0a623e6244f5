"""Mods through their lives.

A *household* is the state behind one session. Each mod loaded in it is a *resident*, and each
environment that a resident has had is a *copy*. A reload, a burnt budget or a respawn makes a
fresh copy of the same resident.
"""
