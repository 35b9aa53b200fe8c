"""Size limits and buffer sizes of the file readers. The limits far exceed real files."""

MEGABYTE = 2**20

# Characters in one line, or in one record of a JSON document.
MAX_RECORD_SIZE = 16 * MEGABYTE
# pydantic's JSON parser has the same limit.
MAX_JSON_DEPTH = 200
MAX_UNCOMPRESSED_SIZE = 64 * 1024 * MEGABYTE
# Posts compress by a factor of 3 to 20.
MAX_COMPRESSION_RATIO = 250
# The ratio is checked only above this uncompressed size.
RATIO_CHECK_THRESHOLD = 32 * MEGABYTE
# A sheet is loaded whole, including the empty cells of its bounding range.
MAX_SHEET_CELLS = 50_000_000
# Rows above a table's header.
MAX_TITLE_ROWS = 50
# A quoted CSV cell with more lines is treated as unclosed.
MAX_LINES_PER_ROW = 10_000

# Rows and characters held in memory at a time.
CHUNK_ROWS = 50_000
CHUNK_SIZE = 16 * MEGABYTE
# Rows whose content decides between candidate columns.
SAMPLE_ROWS = 500
# Characters of an invalid line that are passed on to the quarantine.
MAX_RETAINED_SIZE = 4000
