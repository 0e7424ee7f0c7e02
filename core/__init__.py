"""What every layer uses: errors, limits, values and results. Internal."""
