"""Our recipe for masks."""

from wsl_models.methods.recipes import SmallCropRecipe
from wsl_models.methods.segment.config import SegmentConfig

SUMMARY = "Masks for any tagged dataset, from tags alone, trained from cached features"
_CONFIG = SegmentConfig(crop=224, patches=64, quantize=True, refined_share=0.75, damping=4)
RECIPES = {"segment": SmallCropRecipe(SUMMARY, _CONFIG)}
