"""The kinds of file that an index is made of, and the features that tell them apart."""

from kdstore.format.columns import PART_FEATURE
from kdstore.format.schema import FEATURES

MANIFEST_NAME = "manifest.kds"
MANIFEST_FEATURE, UPDATES_FEATURE, DELETIONS_FEATURE = "manifest", "updates", "deletions"
MANIFEST_FEATURES = (MANIFEST_FEATURE, UPDATES_FEATURE)
MEMBER_FEATURES = (*FEATURES, PART_FEATURE, DELETIONS_FEATURE)
