"""What every layer shares: geometry, the network's grid, bundles, and files that appear whole."""
