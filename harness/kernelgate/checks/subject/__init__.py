"""Facts about the package under test: its installation, its images and its sources."""
