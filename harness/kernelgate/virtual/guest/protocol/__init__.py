"""The messages between a guest process and the device server, and how they travel."""
