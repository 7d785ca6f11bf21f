from hf_margctrl.api import (
    AuditResult as AuditResult,
    RepairResult as RepairResult,
    Result as Result,
    TrainResult as TrainResult,
    audit as audit,
    export as export,
    load_result as load_result,
    repair as repair,
    train as train,
)
from hf_margctrl.api.serving import pipeline as pipeline
from hf_margctrl.errors import GateFailed as GateFailed, InputError as InputError
from hf_margctrl.methods.auto import AutoConfig as AutoConfig
from hf_margctrl.methods.baselines_balancing import (
    GroupDROConfig as GroupDROConfig,
    LogitAdjustmentConfig as LogitAdjustmentConfig,
    RWGConfig as RWGConfig,
    RWYConfig as RWYConfig,
    SUBGConfig as SUBGConfig,
    SUBYConfig as SUBYConfig,
)
from hf_margctrl.methods.baselines_inferring import (
    CnCConfig as CnCConfig,
    JTTConfig as JTTConfig,
    LfFConfig as LfFConfig,
    XRMConfig as XRMConfig,
)
from hf_margctrl.methods.baselines_last_layer import AFRConfig as AFRConfig, DFRConfig as DFRConfig
from hf_margctrl.methods.margin import (
    ERMConfig as ERMConfig,
    MargLogConfig as MargLogConfig,
    SDConfig as SDConfig,
    SigmaDampConfig as SigmaDampConfig,
    SigmaStitchConfig as SigmaStitchConfig,
)
from hf_margctrl.methods.rebias import (
    BiasedConfig as BiasedConfig,
    HEXConfig as HEXConfig,
    LearnedMixinConfig as LearnedMixinConfig,
    ReBiasConfig as ReBiasConfig,
    RUBiConfig as RUBiConfig,
)
from hf_margctrl.models.loading import load_model as load_model
from hf_margctrl.results.records import Shortcut as Shortcut, SplitScores as SplitScores, Verdict as Verdict
from hf_margctrl.shortcuts.cues.base import Cue as Cue
from hf_margctrl.trainers.auto.trainer import AutoTrainer as AutoTrainer
from hf_margctrl.trainers.base import GroupTrainer as GroupTrainer
from hf_margctrl.trainers.methods.afr import AFRTrainer as AFRTrainer
from hf_margctrl.trainers.methods.balancing import (
    RWGTrainer as RWGTrainer,
    RWYTrainer as RWYTrainer,
    SUBGTrainer as SUBGTrainer,
    SUBYTrainer as SUBYTrainer,
)
from hf_margctrl.trainers.methods.cnc import CnCTrainer as CnCTrainer
from hf_margctrl.trainers.methods.dfr import DFRTrainer as DFRTrainer
from hf_margctrl.trainers.methods.ensembles import (
    LearnedMixinTrainer as LearnedMixinTrainer,
    RUBiTrainer as RUBiTrainer,
)
from hf_margctrl.trainers.methods.group_dro import GroupDROTrainer as GroupDROTrainer
from hf_margctrl.trainers.methods.hex import HEXTrainer as HEXTrainer
from hf_margctrl.trainers.methods.jtt import JTTTrainer as JTTTrainer
from hf_margctrl.trainers.methods.lff import LfFTrainer as LfFTrainer
from hf_margctrl.trainers.methods.logit_adjustment import LogitAdjustmentTrainer as LogitAdjustmentTrainer
from hf_margctrl.trainers.methods.margin import (
    ERMTrainer as ERMTrainer,
    MargLogTrainer as MargLogTrainer,
    SDTrainer as SDTrainer,
    SigmaDampTrainer as SigmaDampTrainer,
    SigmaStitchTrainer as SigmaStitchTrainer,
)
from hf_margctrl.trainers.methods.rebias import ReBiasTrainer as ReBiasTrainer
from hf_margctrl.trainers.methods.two_models import BiasedTrainer as BiasedTrainer
from hf_margctrl.trainers.methods.xrm import XRMTrainer as XRMTrainer

__version__: str
WORST_GROUP_METRIC: str
