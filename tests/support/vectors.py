"""Other people's test vectors, which are kept beside the checkout and not in it."""

from pathlib import Path

import pytest

VECTORS = Path(__file__).resolve().parents[3] / "shared" / "vectors"

needs_vectors = pytest.mark.skipif(
    not VECTORS.is_dir(), reason="the third-party JCS and CAID vectors are not beside the checkout"
)
