"""Where stock Triton meets gems' CPU compiler: its back end, driver, launcher and libdevice."""
