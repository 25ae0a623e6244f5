"""What every layer may use: errors, records, grants, tasks, the log and text."""
