"""What can be wrong with an index file."""


class FormatError(Exception):
    """The file is damaged, or is not an index."""


class VersionError(FormatError):
    """The file is in a format, or needs a feature, that this release cannot read."""


class ReplacedError(FormatError):
    """The file no longer holds the index that was opened."""
