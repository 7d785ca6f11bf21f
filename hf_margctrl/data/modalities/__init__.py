"""What differs between kinds of input, in one file each. Importing them loads none of torch, datasets, transformers."""

from hf_margctrl.data.modalities.audio import Sounds
from hf_margctrl.data.modalities.base import Modality
from hf_margctrl.data.modalities.image import Images
from hf_margctrl.data.modalities.preference import Preferences
from hf_margctrl.data.modalities.table import Tables
from hf_margctrl.data.modalities.text import Texts
from hf_margctrl.data.modalities.vector import Vectors
from hf_margctrl.data.modalities.video import Videos

# In the order in which a table is searched for them.
MODALITIES: dict[str, Modality] = {
    kind.name: kind for kind in (Sounds(), Images(), Videos(), Texts(), Vectors(), Tables(), Preferences())
}
