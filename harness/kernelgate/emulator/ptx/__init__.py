"""From PTX text to typed instructions. It knows nothing of running them."""
