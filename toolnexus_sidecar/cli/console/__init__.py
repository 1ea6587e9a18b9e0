"""`watch` on a terminal. Only this package imports Textual."""
