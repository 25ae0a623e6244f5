"""Tool calls as agents make them: any Python value in, and the same objects out."""
