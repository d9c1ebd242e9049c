"""ClusPro: a fixed number of prototypes for each primitive, which start at random and have no anchors."""

from typing import Annotated

from pydantic import Field

from protosweep.trainables.compositional.lgpro.settings import IF_PROTOTYPES, FixedK, PrototypeSettings
from protosweep.trainables.compositional.lgpro.trainer import PrototypeMethod
from protosweep.trainables.core.settings import OWN, SWITCH


class ClusProSettings(PrototypeSettings):
    prototypes: Annotated[bool, OWN, SWITCH] = Field(True, description="False trains with the three-path loss alone.")
    k: Annotated[FixedK, OWN, IF_PROTOTYPES] = Field(5, description="K, the prototypes of each primitive.")


class ClusPro(PrototypeMethod):
    Settings = ClusProSettings
