"""Every type of input, each with the rule that decides it. `flow` runs them, and then all that follows from them."""
