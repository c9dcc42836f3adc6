"""MOVED"""

from orchestrator.training.user_functions import Code as Code  # MOVED
from orchestrator.training.user_functions import UserCode as UserCode  # MOVED
from orchestrator.training.user_functions import UserFunction as UserFunction  # MOVED
