"""Many inputs in one run, and the table and page that describe them."""
