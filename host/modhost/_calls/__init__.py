"""One instance's `$` calls: checking them, holding them to the limits, and answering them."""
