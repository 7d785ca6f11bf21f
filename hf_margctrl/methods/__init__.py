"""Each method's declaration and config. Nothing here imports torch."""

from hf_margctrl.methods import auto, baselines_balancing, baselines_inferring, baselines_last_layer, margin, rebias
from hf_margctrl.methods.declaration import DECLARED

FAMILIES = (margin, baselines_balancing, baselines_inferring, baselines_last_layer, rebias, auto)
METHODS = {method.name: method for family in FAMILIES for method in DECLARED[family.__name__]}
