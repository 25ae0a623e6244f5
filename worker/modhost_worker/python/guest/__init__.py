"""The code inside the CPython guest. The build gives this package another name, so its modules
import each other relatively. A mod can rewrite all of it: no rule is enforced here."""
