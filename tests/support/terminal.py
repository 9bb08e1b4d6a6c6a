"""A stream on which commands draw their progress."""

import io


class Terminal(io.StringIO):
    def isatty(self):
        return True
