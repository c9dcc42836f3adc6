"""The engine for each guarantee."""

from orchestrator.records.recipe import Guarantee
from orchestrator.training.engine import Engine
from orchestrator.training.pinned.engine import PinnedEngine
from orchestrator.training.portable.engine import PortableEngine

ENGINES: dict[Guarantee, Engine] = {"portable": PortableEngine(), "pinned": PinnedEngine()}
