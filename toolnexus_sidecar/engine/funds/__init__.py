"""Accounts, as one process deals with them: their RPCs, and the admission of the model requests that they pay for."""
