"""The largest inputs that `pack` takes, each well above what public benchmarks and cameras produce."""

MAX_PIXELS = 250_000_000
MAX_IMAGE_BYTES = 1_000_000_000
MAX_CLASSES = 50_000
MAX_ANNOTATION_BYTES = 2_000_000_000
