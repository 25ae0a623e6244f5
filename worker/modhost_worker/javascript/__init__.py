"""JavaScript and TypeScript mods, run by QuickJS."""
