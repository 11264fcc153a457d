"""CSV, TSV and XYZ text, as people save it."""
