"""Encodes JSON that every reader takes for one line."""

import orjson

# JSON allows these three unescaped, but many readers split lines at them.
_LINE_ENDS = [(chr(code).encode(), b"\\u%04x" % code) for code in (0x85, 0x2028, 0x2029)]


def json_line(value: object) -> bytes:
    line = orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE)
    if not line.isascii():
        for line_end, escaped in _LINE_ENDS:
            line = line.replace(line_end, escaped)
    return line
