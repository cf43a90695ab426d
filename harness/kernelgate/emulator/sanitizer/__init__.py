"""The checks on each access. The Python plans them when a kernel is compiled; the C makes them."""

from enum import Enum


class Checks(Enum):
    # An access is still kept within the device's memory.
    NONE = "none"
    ADDRESSES = "addresses"
    ALL = "all"
