deny:
  - pattern: rm -rf
    reason: Löschen ist verboten.
