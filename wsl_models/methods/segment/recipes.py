"""Our recipe for masks."""

from wsl_models.methods.recipes import Recipe
from wsl_models.methods.segment.config import SegmentConfig

SUMMARY = "Masks for any tagged dataset, from tags alone, trained from cached features"
RECIPES = {"segment": Recipe(SUMMARY, SegmentConfig())}
