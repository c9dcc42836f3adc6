"""The HTML report for a reviewer. To add a section, see `SECTIONS` in sections.py."""
