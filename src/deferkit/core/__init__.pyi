from .answers import Answers as Answers
from .cases import Cases as Cases
from .cases import Dataset as Dataset
from .hardware import Hardware as Hardware
from .settings import Settings as Settings
from .task import Costs as Costs
from .task import Task as Task
