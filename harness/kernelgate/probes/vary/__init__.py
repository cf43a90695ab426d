"""The probe that calls each op again with other sizes."""
