"""Views of events and results. Users' text is never read as markup or as terminal codes."""
