"""The steps of recurrent networks."""
