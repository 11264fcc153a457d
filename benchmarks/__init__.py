"""Speed, as ratios to other libraries in the same run. See docs/performance.md."""
