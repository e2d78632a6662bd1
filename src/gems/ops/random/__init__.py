"""Random numbers. They follow torch's generators, but are not the ones that stock torch would draw."""
