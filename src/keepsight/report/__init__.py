"""Results as people read them: a terminal table, figures and a page."""
