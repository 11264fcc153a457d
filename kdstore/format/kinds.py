"""The kinds of file that an index is made of, and the features that tell them apart."""

EXTREME, FLOAT32, PERIODIC, SPHERE, WIDE_ROWS = (
    "extreme",
    "float32",
    "periodic",
    "sphere",
    "wide-rows",
)
EXACT_VECTORS, LEAF_COLUMNS, PACKED = "exact-vectors", "leaf-columns", "packed"

# Only released files have these.
CODED_TEXT, SPARSE_COLUMNS, COLUMN_PART = "coded-text", "sparse-columns", "column-part"

FEATURES = (
    *(EXTREME, FLOAT32, PERIODIC, SPHERE, WIDE_ROWS, EXACT_VECTORS, LEAF_COLUMNS, PACKED),
    *(CODED_TEXT, SPARSE_COLUMNS),
)

MANIFEST_NAME = "manifest.kds"
MANIFEST, UPDATES, DELETIONS = "manifest", "updates", "deletions"
MANIFEST_FEATURES = (MANIFEST, UPDATES, LEAF_COLUMNS)
MEMBER_FEATURES = (*FEATURES, COLUMN_PART, DELETIONS)
