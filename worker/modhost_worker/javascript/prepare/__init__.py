"""Turns a JavaScript or TypeScript mod into plain modules and a scan, running none of it.

Each file goes through `transform` (to plain JavaScript), `syntax` and `scopes` (to a tree whose
names are bound) and `modules` (which follows its imports). Over all the files, `resolver` says what
an expression stands for, `flow` where `on`, `$` and `next` go, and `hooks` and `calls` what is done
with them.
"""

from modhost_worker.javascript.prepare.preparer import Preparer

__all__ = ["Preparer"]
