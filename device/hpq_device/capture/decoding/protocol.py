"""The messages from a decoder process to its parent."""

import enum
import struct

HEADER = struct.Struct("<BqdIII")  # kind, position, time, whole width and height, and the bytes that follow


class Message(enum.IntEnum):
    """A message's kind, which is its header's first field."""

    FRAME = enum.auto()  # followed by its pixels
    PHOTO = enum.auto()  # likewise
    REPEAT = enum.auto()  # it has the pixels of the frame before
    OPENED = enum.auto()  # followed by a pickled Opening
    HEARTBEAT = enum.auto()
    MISSED = enum.auto()  # the position is the number of frames
    ERROR = enum.auto()  # followed by a sentence; ends the answer
    END = enum.auto()
