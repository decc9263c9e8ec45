"""A report for people and for machines. In each format, the user's text stays text."""
