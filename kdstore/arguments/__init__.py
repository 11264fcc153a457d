"""The caller's numbers, units, rows and columns, checked. What they carry is never dropped."""
