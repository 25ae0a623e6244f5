"""The supervisor's end of one running mod: its code, its wire, its output and its accounts."""
