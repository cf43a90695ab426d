"""The compiler wrapper, which runs in front of every compile. It needs no third-party package."""
