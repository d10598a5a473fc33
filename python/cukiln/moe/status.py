import enum


class Status(enum.IntFlag):
    """The bits that operations set in `status`: an int32 tensor of one element, zeroed by the caller."""

    BAD_INDEX = 1
    OVER_CAPACITY = 2
    NON_FINITE_LOGIT = 4
