"""Files as people save them.

    description -> decoding, sheets -> layout -> records -> numbers, dates, labels -> totals -> text -> reader
    which files    chunks of UTF-8     header    checked    by their conventions      data rows  batches

`typed` has the formats that state their own types. Only `description` loads without Polars.
"""

from suora.data.files.description import Files, parts, read

__all__ = ["Files", "parts", "read"]
