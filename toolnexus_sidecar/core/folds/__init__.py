"""What each record does to the state, by subject. `core/fold.py` applies these."""
