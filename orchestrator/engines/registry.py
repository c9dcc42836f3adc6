"""The engine for each guarantee."""

from orchestrator.engines.interface import Engine
from orchestrator.engines.pinned.engine import PinnedEngine
from orchestrator.engines.portable.engine import PortableEngine
from orchestrator.records.recipe import Guarantee

ENGINES: dict[Guarantee, Engine] = {"portable": PortableEngine(), "pinned": PinnedEngine()}
