"""The examples in `binference.interop` need every package that it serves."""

import os

collect_ignore = [] if os.environ.get("BINFERENCE_REQUIRE_INTEROP") else ["src/binference/interop"]
