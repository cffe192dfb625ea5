"""Files as people save them.

    description -> decoding, sheets -> layout, margins -> records -> text -> numbers, dates, labels -> text_pass, reader
    which files    chunks of UTF-8     header and edges    checked    cells   one column's values       batches

Only `description` loads without Polars.
"""

from suora.data.files.description import Files, parts, read

__all__ = ["Files", "parts", "read"]
