"""The protocol that every method follows: its settings, its inputs and its workspace. It lies below `runs`."""

from protosweep.trainables.core.inputs import Inputs
from protosweep.trainables.core.places import Places
from protosweep.trainables.core.settings import Settings
from protosweep.trainables.core.workspace import Workspace
