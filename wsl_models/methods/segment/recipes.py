"""Our recipe for masks."""

from wsl_models.methods.recipes import SmallCropRecipe
from wsl_models.methods.segment.config import SegmentConfig

SUMMARY = "Masks for any tagged dataset, from tags alone, trained from cached features"
RECIPES = {"segment": SmallCropRecipe(SUMMARY, SegmentConfig(crop=224, quantize=True, refined_share=0.75, damping=4))}
