"""MOVED"""

from orchestrator.runs.output_folder import FOLD_MODELS as FOLD_MODELS  # MOVED
from orchestrator.runs.output_folder import MANIFEST as MANIFEST  # MOVED
from orchestrator.runs.output_folder import PREDICTIONS as PREDICTIONS  # MOVED
from orchestrator.runs.output_folder import RUN_FILES as RUN_FILES  # MOVED
from orchestrator.runs.output_folder import inside as inside  # MOVED
from orchestrator.runs.output_folder import is_unfinished as is_unfinished  # MOVED
from orchestrator.runs.output_folder import parsed as parsed  # MOVED
from orchestrator.runs.output_folder import read_record as read_record  # MOVED
from orchestrator.runs.output_folder import run_files as run_files  # MOVED
