"""Each method's declaration and config. Nothing here imports torch."""

from hf_margctrl.methods.auto import AUTOMATIC
from hf_margctrl.methods.baselines_balancing import BALANCING
from hf_margctrl.methods.baselines_inferring import INFERRING
from hf_margctrl.methods.baselines_last_layer import LAST_LAYER
from hf_margctrl.methods.declaration import Method
from hf_margctrl.methods.margin import MARGIN_LOSSES
from hf_margctrl.methods.rebias import TWO_MODELS

FAMILIES = (
    MARGIN_LOSSES,
    BALANCING,
    INFERRING,
    LAST_LAYER,
    TWO_MODELS,
    AUTOMATIC,
)
METHODS: dict[str, Method] = {method.name: method for family in FAMILIES for method in family}
