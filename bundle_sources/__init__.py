"""The one source of the shipped bundles' configs and metadata."""
